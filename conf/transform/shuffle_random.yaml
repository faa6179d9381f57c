# A fresh permutation for each sentence.
_target_: babylm.data.transforms.ShuffleRandom
