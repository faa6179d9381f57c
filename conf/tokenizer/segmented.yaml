_target_: babylm.tokenization.recipes.SegmentedBpe
table: ???  # a CSV or TSV file with a word and its morphs on each line, as in: walked,walk ed
vocab_size: 4096  # a small corpus may give fewer
boundary: split  # split keeps the text as it is; space puts a space at each cut
encoding: null  # of the table, if it is not UTF-8 or UTF-16
