# @package _global_
# The best causal model that we found for two minutes of one CPU core. Add data.train=YOUR_TEXT.
# Source: the network and optimizer of the modded-nanogpt speedrun, with sizes and rates from a search on
# held-out BabyLM text. The length is in steps, so that a run repeats exactly.
defaults:
  - override /tokenizer: bpe
  - override /objective: clm
  - override /model: rotary_tiny
  - override /optimizer: normuon

tokenizer:
  vocab_size: 4096
model:
  layers: 2
  width: 96
  heads: 2
  feed_forward: 192
  # None of these paid for its time in a model this small.
  qk_norm: false
  soft_cap: null
  shortcut: false
  values: own
  unet: false
  gate: false
  unigram_bias: false
optimizer:
  lr: 0.03
  momentum: 0.85
  adamw_lr: 0.01
  embedding_lr: 0.5
  betas: [0.8, 0.95]
  weight_decay: 0.0
schedule:
  shape: flat
  warmup: 0.0
  cooldown: 0.7
  final_ratio: 0.0
data:
  max_seq_len: 128
  batch_size: 16
trainer:
  max_steps: 1000
  precision: fastest
checkpoint:
  every_steps: 500
validation:
  every_steps: 500
