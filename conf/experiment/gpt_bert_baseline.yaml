# @package _global_
# Source: the challenge's 2025 GPT-BERT baseline for Strict-Small (Charpentier and Samuel 2024).
# Departs from it by rows that run across documents, with attention between them; by our own BPE; by the
# 2026 corpus; and by ending before step 9,914 if 100M words are seen earlier.
defaults:
  - override /data: strict_small
  - override /tokenizer: bpe
  - override /masking: span
  - override /objective: gpt_bert
  - override /model: small
  - override /optimizer: lamb

tokenizer:
  vocab_size: 8192
objective:
  mix: rows
optimizer:
  lr: 7e-3
data:
  max_seq_len: 512
  batch_size: 32
  seq_len_schedule: [[128, 0.6], [256, 0.8]]
budget:
  max_corpus_words: 10_000_000
  max_words_seen: 100_000_000
trainer:
  max_steps: 9914
  log_every_n_steps: 50
checkpoint:
  every_steps: 1000
validation:
  every_steps: 1000
z_loss: 1e-4
ema_decay: 0.999
