defaults:
  - command
  - text
  - _self_
  - data: demo
  - tokenizer: morfessor_bpe
  - packing: concat

cache_dir: null  # the user's cache folder

hydra:
  help:
    header: Tokenizes a corpus into the cache, and shows what training would see.
