_target_: babylm.data.packing.SentencePacking
bos: true  # each row starts with <s>, as sentences do for scorers
min_tokens: 3  # shorter lines are skipped
