# The tokens at even places, then those at odd ones.
_target_: babylm.data.transforms.EvenOdd
