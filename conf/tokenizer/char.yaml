_target_: babylm.tokenization.recipes.Subwords
algorithm: char
vocab_size: 4096  # at most; characters beyond it are spelt in bytes
