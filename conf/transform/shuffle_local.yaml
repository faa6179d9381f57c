# One permutation inside consecutive blocks.
_target_: babylm.data.transforms.ShuffleLocal
window: 3
seed: 0
