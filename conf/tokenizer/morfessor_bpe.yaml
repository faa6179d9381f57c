_target_: babylm.tokenization.recipes.MorfessorBpe
vocab_size: 4096  # a small corpus may give fewer
boundary: split  # split keeps the text as it is; space puts a space at each cut
letters: ascii  # unicode also segments words with other letters
min_word_len: 3  # shorter words stay whole
min_morph_len: 2  # a word with a shorter morph stays whole
morfessor_model_path: null  # a binary model or segmentation text, instead of training one
morfessor_max_types: 50000  # Morfessor learns from the most frequent words
morfessor_seed: 0  # apart from the run's seed, so that a sweep prepares once
