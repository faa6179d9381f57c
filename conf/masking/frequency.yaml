_target_: babylm.masking.frequency.FrequencyMasker
freq_alpha: 0.3  # 0 is standard masking, 1 is by inverse counts alone
