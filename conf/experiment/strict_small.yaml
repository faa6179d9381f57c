# @package _global_
# GPT-BERT with AMLM on the Strict-Small track: 10M words, 100M seen.
# Source: the challenge's 2025 GPT-BERT baseline (Charpentier and Samuel 2024), and Edman and Fraser 2025.
# Departs from that baseline by AMLM in place of spans, Morfessor before BPE, Muon in place of LAMB,
# and rows that run across documents.
defaults:
  - override /data: strict_small
  - override /masking: amlm
  - override /objective: gpt_bert
  - override /model: small
  - override /optimizer: muon

tokenizer:
  vocab_size: 8192
data:
  max_seq_len: 512
  batch_size: 32
  seq_len_schedule: [[128, 0.6], [256, 0.8]]
budget:
  max_corpus_words: 10_000_000
  max_words_seen: 100_000_000
trainer:
  max_epochs: 11  # over ten, so that the limit of exposure ends the run although some text is held out
  log_every_n_steps: 50
checkpoint:
  every_steps: 1000
validation:
  every_steps: 1000
z_loss: 1e-4
ema_decay: 0.999
