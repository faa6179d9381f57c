# @package _global_
# mlm, with masking=amlm unless you name another.
defaults:
  - override /masking: amlm

objective:
  _target_: babylm.objectives.mlm.Mlm
