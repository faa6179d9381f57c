"""What the commands share. Apart from the entry points, only this package knows Hydra."""
