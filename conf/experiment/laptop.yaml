# @package _global_
# A causal model for ten million words and half an hour of two CPU cores with bfloat16. Add data.train=YOUR_TEXT.
# Source: the network and optimizer of the modded-nanogpt speedrun, the factorised table of Gülbahar, Edman and Fraser,
# and GPT-BERT's tied head. The length is in steps, so that a run repeats exactly.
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
  lr: 0.02
  momentum: 0.9
  adamw_lr: 0.02
  betas: [0.8, 0.95]
  weight_decay: 0.08
  adamw_weight_decay: 0.01
schedule:
  shape: flat
  warmup: 0.01
  cooldown: 0.7
  final_ratio: 0.0
data:
  max_seq_len: 128
  batch_size: 48
  seq_len_schedule: [[64, 0.85]]
trainer:
  max_steps: 2800
  precision: fastest
  log_every_n_steps: 20
checkpoint:
  every_steps: 400
validation:
  every_steps: 400
