defaults:
  - run
  - optimizer: adamw
  - optional speech: ${optimizer}
  - logger: wandb
  - callbacks: none
  - _self_

data:
  train: null  # manifests, as [a.tsv,b.tsv]
  valid: null  # manifests; without them there is no validation
  audio_root: null  # each manifest's folder
  tgt_lang: null  # the language of rows that have no tgt_lang
  skip_bad_audio: false  # true goes on without missing or unreadable audio
  load_speech_only: false  # true ignores src_text
  parallel_text_data: null  # a folder with train.en-de.en and train.en-de.de, plain or as .bin and .idx
  langpairs: null  # as [en-de,en-fr]
  encoding: null  # of text files that are not Unicode, such as cp1252
  rules: 2  # 1 reads files as the first release did; a run keeps the rules that it began under

  config_yaml: null  # a fairseq data config, for its vocabularies, tokenizers and audio_root
  src_dict: null  # a fairseq dict.txt; a side without one or a SentencePiece model gets BPE trained here
  tgt_dict: null
  src_sentencepiece: null
  tgt_sentencepiece: null

  max_tokens: 1200  # padded frames (10 ms each) in a speech batch, over all devices
  max_tokens_text: ${.max_tokens}  # padded tokens in a text batch
  batch_size: null  # most examples in a batch of either kind
  batches_per_update: 1  # gradient accumulation
  update_mix_data: false  # true lets one update hold both speech and text batches
  max_source_positions: 6000  # frames; longer examples are left out of training
  max_positions_text: 400  # source tokens, likewise
  max_target_positions: 1024  # target tokens, likewise
  sampling_alpha: 1.0  # below 1 evens out manifests, and language pairs; 0 makes them equal
  speech_sample_ratio: 1.0  # 2.5 is every batch twice in an epoch, and a half of them again
  text_sample_ratio: 1.0
  mask_text_ratio: 0.0  # noise on the source of parallel text
  mask_text_type: random  # or tail
  noise_token: <unk>
  num_workers: 0

tokenizer:
  vocab_size: 4000  # at most, for each side that is trained here

spec_augment:
  time_warp: 0.2  # most that a point in time moves, as a share of its distance from the nearer end
  freq_masks: 2
  freq_mask_bins: 10  # widest mask, of 80
  time_masks: 2
  time_mask_share: 0.1  # widest mask, as a share of the utterance

model:
  hidden_size: 128
  heads: 4
  feedforward_size: 384
  conv_channels: 32
  speech_layers: 3  # with the shared ones
  text_layers: 2  # with the shared ones
  shared_layers: 2
  decoder_layers: 2
  dropout: 0.1

label_smoothing: 0.1
guide_alpha: 0.0  # the share of the speech loss that imitates the text path
guide_after_steps: 0
text_input_cost_ratio: 1.0  # the weight of text batches

trainer:
  max_epochs: 50
  gradient_clip_val: 1.0

schedule:
  warmup: 0.08
  final_ratio: 0.02

hydra:
  help:
    header: |-
      Examples:
        python -m babylm.speech.train data.train=train.tsv data.valid=valid.tsv
        python -m babylm.speech.train data.train=train.tsv data.parallel_text_data=text/ data.langpairs=[en-de]

      Train one model on speech and on parallel text, for recognition and translation.
