_target_: babylm.masking.smoothed.SmoothedMasker
smoothing: 0.7  # a token weighs its count to the power of minus this
