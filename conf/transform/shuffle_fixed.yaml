# One permutation for each length of sentence.
_target_: babylm.data.transforms.ShuffleFixed
seed: 21
