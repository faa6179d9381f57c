# @package _global_
# GPT-BERT with AMLM on the Strict track: 100M words, 1,000M seen.
# Source and departures: those of strict_small, with the base model of Charpentier and Samuel 2024.
# The step of 131,072 tokens is our choice, and is not tuned.
defaults:
  - strict_small
  - override /data: strict
  - override /model: base

tokenizer:
  vocab_size: 16384
data:
  batch_size: 256
  micro_batch_size: 32
budget:
  max_corpus_words: 100_000_000
  max_words_seen: 1_000_000_000
