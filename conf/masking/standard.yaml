_target_: babylm.masking.standard.StandardMasker
