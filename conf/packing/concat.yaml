_target_: babylm.data.packing.ConcatPacking
bos: true  # each row starts with <s>, as sentences do for scorers
