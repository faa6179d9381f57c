_target_: babylm.tokenization.recipes.Subwords
algorithm: wordpiece
vocab_size: 4096  # a small corpus may give fewer
