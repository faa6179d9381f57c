# mlm, with masking=amlm unless you name another.
defaults:
  - override /masking: amlm

_target_: babylm.objectives.mlm.Mlm
