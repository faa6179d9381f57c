# @package _global_
# The multilingual track: English, Dutch and Chinese worth 100M English words. Add data.train=YOUR_FOLDER,
# with files or folders named eng, nld and zho.
# Source: the byte premiums are BabyBabelLM's. The rest is the recipe of strict with plain BPE, and is not tuned.
defaults:
  - override /tokenizer: bpe
  - override /masking: amlm
  - override /objective: gpt_bert
  - override /model: base
  - override /optimizer: muon

tokenizer:
  vocab_size: 32768
data:
  train: ???
  languages:
    eng: {premium: 1.0, share: 1.0, sources: null}
    nld: {premium: 1.0516, share: 1.0, sources: null}
    zho: {premium: 0.9360, share: 1.0, sources: null}  # simplified; traditional has 0.9894
  max_words: 100_000_000
  max_seq_len: 512
  batch_size: 256
  micro_batch_size: 32
budget:
  max_corpus_words: 100_000_000
  max_words_seen: 1_000_000_000
trainer:
  max_epochs: 11  # over ten, so that the limit of exposure ends the run although some text is held out
  log_every_n_steps: 50
checkpoint:
  every_steps: 1000
validation:
  every_steps: 1000
z_loss: 1e-4
ema_decay: 0.999
