_target_: babylm.tokenization.recipes.Bpe
vocab_size: 4096  # a small corpus may give fewer
