defaults:
  - command
  - _self_

data_file: ???  # a token store's folder, or a pickled list of id lists or NumPy arrays
token_counts_dump: ???  # written as JSON if it ends in .json, and as a pickle otherwise
vocab_size: 30522  # the length of the list
overwrite: false

hydra:
  help:
    header: |-
      Write how often each token id occurs, as a plain list of integers.

        python -m babylm.counts data_file=ids.pickle token_counts_dump=counts.pickle
        python -m babylm.counts data_file=ids.pickle token_counts_dump=counts.json vocab_size=4096
