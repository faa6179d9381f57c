# The whole sentence is reversed, with its marker.
_target_: babylm.data.transforms.ReverseFull
