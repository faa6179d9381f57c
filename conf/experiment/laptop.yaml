# @package _global_
defaults:
  - override /tokenizer: bpe
  - override /packing: documents
  - override /objective: clm
  - override /model: rotary_tiny
  - override /optimizer: normuon

tokenizer:
  vocab_size: 8192
packing:
  line_starts: true
  shuffle: true
model:
  layers: 6
  width: 192
  heads: 3
  feed_forward: 512
  rank: 96
  tied: true
  soft_cap: null
optimizer:
  lr: 0.015
  momentum: 0.9
  adamw_lr: 0.01
  betas: [0.8, 0.95]
  weight_decay: 0.05
  adamw_weight_decay: 0.0
schedule:
  shape: flat
  warmup: 0.01
  cooldown: 0.7
  final_ratio: 0.0
data:
  max_seq_len: 128
  batch_size: 32
trainer:
  max_steps: 6000
  precision: fastest
  log_every_n_steps: 50
checkpoint:
  every_steps: 500
validation:
  every_steps: 500
