defaults:
  - command
  - text
  - _self_
  - data: demo
  - tokenizer: morfessor_bpe
  - packing: concat
  - filter: none
  - transform: none
  # An experiment chooses in these groups too. What it sets there is not read.
  - curriculum: null
  - shuffle: null
  - masking: null
  - objective: null
  - model: null
  - optimizer: null
  - logger: null
  - callbacks: null
  - experiment: null

gold_morphemes: null  # a table of words and their morphemes, to score the cuts against
cache_dir: null  # the user's cache folder

hydra:
  help:
    header: |-
      Examples:
        python -m babylm.prepare data.train=corpus/
        python -m babylm.prepare data=strict_small tokenizer=bpe tokenizer.vocab_size=8192
        python -m babylm.prepare experiment=speedrun

      Tokenizes a corpus into the cache, and shows what training would see.
