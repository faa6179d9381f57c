# @package _global_
# Source: Edman and Fraser 2025, with masking by accuracy.
# Departs from it by our byte-level BPE, the 2026 corpus, a start token in each row, and gradient clipping at 2.
# The 12 heads are our choice.
defaults:
  - override /data: strict_small
  - override /tokenizer: bpe
  - override /masking: amlm_paper
  - override /objective: mlm
  - override /model: deberta
  - override /optimizer: lamb

tokenizer:
  vocab_size: 40000
model:
  layers: 12
  width: 384
  heads: 12
  feed_forward: 1280
masking:
  mask_ratio: 0.40
  mask_ratio_end: 0.15
optimizer:
  lr: 7e-3
schedule:
  warmup: 0.01
  cooldown: 0.0
  final_ratio: 0.0
data:
  max_seq_len: 256
  batch_size: 64
  seq_len_schedule: [[64, 0.5]]
budget:
  max_corpus_words: 10_000_000
  max_words_seen: 100_000_000
trainer:
  max_epochs: 10
  log_every_n_steps: 50
checkpoint:
  every_steps: 1000
validation:
  every_steps: 1000
