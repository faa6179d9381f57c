# Shared by the commands that read a corpus.
defaults: [_self_, eval_columns@eval_columns]

data:
  train: null  # a file, folder, glob or list; replaces the corpus that data=... names
  valid: null  # the same; without it, valid_share of the text is held out
  valid_share: 0.02
  revision: null  # a branch, tag or commit of a corpus from the Hub
  speakers: null  # of CHAT transcripts (.cha), such as [MOT,FAT], or [-CHI] for all but the child
  text_field: text  # the column of JSON Lines, CSV, TSV and Parquet files
  tsv_quotes: null  # csv or text: what the quotes of a TSV file mean, where the file leaves that open
  encoding: null  # needed for anything but UTF-8, and UTF-16 with a BOM
  max_line_bytes: 134217728
  rules: 4  # of reading, counting and sampling text. A run of an earlier release keeps the lower number that it began with
  max_words: null  # train on a sample of this many words at most
  sample_seed: 0  # of that sample
  sampling_alpha: 1.0  # under 1 evens out the sources
  source_weights: null  # such as {childes:2,gutenberg:0.5}: factors on the sources' shares of an epoch
  languages: null  # count words by bytes and validate each language, as experiment=multilingual does
  max_seq_len: 128
  seq_len_schedule: []  # shorter rows first, such as [[32,0.5],[64,0.8]]: [length, until this share of the run]
  batch_size: ${usually:32}  # rows of max_seq_len in a step, over all devices
  micro_batch_size: null  # rows in one forward pass; changes memory, not results
  num_workers: 0

filter:  # here, so that one sweep can mix the options of the group
  pattern: null  # a regular expression, quoted twice: 'filter.pattern="\b(what|who)\b"'
  path: null  # a file with a sentence on each line
  encoding: null  # of that file, if it is not UTF-8 or UTF-16
  keep: 0.0  # the share of the matches that stays
  control: false  # true removes as many tokens of other sentences instead, as filter=random does
  make_up: true  # replace what goes by unused text of its source, or else by repeating text
  seed: 0  # of these choices; apart from the run's seed, so that a sweep prepares once
transform:  # likewise
  seed: null  # of shuffle_fixed and shuffle_local
  window: null  # of shuffle_local, in tokens
budget:
  max_corpus_words: null  # refuse a larger corpus
  max_words_seen: null  # shorten the run so that it sees no more
  milestones: true  # export the model at 1M, 2M, ... words seen; log: untrained, then at doubling counts; or a list of counts
  outside_words: null  # the words seen by each parent or teacher whose card does not tell

eval_data: null  # a folder of tasks, or babylm for the official sets; the demo brings its own
eval_encoding: null  # of item files that are not UTF-8 or UTF-16, such as cp1252
eval_tsv_quotes: null  # as data.tsv_quotes, for item files
eval_revision: null  # of the official sets: a branch, tag or commit
eval_max_tokens: 2048  # a longer candidate is refused
