# The control of the reversals: a marker in a random gap.
_target_: babylm.data.transforms.Marker
