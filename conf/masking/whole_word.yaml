_target_: babylm.masking.whole_word.WholeWordMasker
