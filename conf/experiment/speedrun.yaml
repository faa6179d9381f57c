# @package _global_
# A rotary model on the Strict-Small track, sized for five minutes on one H100: 10M words, 100M seen.
# Source: the network of the modded-nanogpt speedrun and of Slowrun, with the objective, tied head and decay of the
# challenge's 2026 entries, and the factorised table of Gülbahar, Edman and Fraser. `make gpu-check` trains and times it.
defaults:
  - override /data: strict_small
  - override /tokenizer: bpe
  - override /packing: documents
  - override /objective: gpt_bert
  - override /model: rotary_small
  - override /optimizer: normuon

tokenizer:
  vocab_size: 8192
packing:
  line_starts: true
  shuffle: true
model:
  rank: 192
  tied: true
  dropout: 0.0
objective:
  mntp_ratio: 1
  mix: rows
optimizer:
  lr: 0.015
  weight_decay: 0.3
  adamw_weight_decay: 0.1
schedule:
  shape: flat
  cooldown: 0.4
  final_ratio: 0.0
data:
  max_seq_len: 512
  batch_size: 32
  seq_len_schedule: [[128, 0.7], [256, 0.9]]
budget:
  max_corpus_words: 10_000_000
  max_words_seen: 100_000_000
trainer:
  max_epochs: 11  # over ten, so that the limit of exposure ends the run although some text is held out
  log_every_n_steps: 50
checkpoint:
  every_steps: 2000
validation:
  every_steps: 1000
z_loss: 1e-4
tail_average: 0.2
