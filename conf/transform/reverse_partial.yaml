# What follows the marker is reversed.
_target_: babylm.data.transforms.ReversePartial
