defaults:
  - command
  - _self_

model_path: ???  # a finished run of babylm.speech.train, or its model/
input: ???  # a manifest, an audio file, a folder of them, or a text file with one sentence a line
output_dir: ???  # gets hypotheses.tsv, and scores.json if there are references
infer_target_lang: null  # each row's tgt_lang, or else the first language of training
references: null  # a text file with one line for each input; a manifest has its own in tgt_text
audio_root: null  # the manifest's folder
skip_bad_audio: false  # true gives missing or unreadable audio an empty hypothesis
encoding: null  # of text files that are not Unicode, such as cp1252
overwrite: false
device: auto  # cuda if there is one, otherwise cpu

beam: 5
length_penalty: 1.0  # hypotheses are ranked by log-probability / length ** length_penalty
max_length_ratio: 2.0  # most tokens to write for each source token, or for each 40 ms of speech
max_length_extra: 10  # and this many more
max_tokens: 8000  # padded frames or tokens in a batch; changes memory, not hypotheses
batch_size: 64  # inputs in a batch; likewise
max_source_positions: 6000  # speech of more frames (10 ms each) is refused
max_positions_text: 400  # a line of more tokens is refused

hydra:
  help:
    header: |-
      Recognise or translate speech, or translate text, with a model from babylm.speech.train.

        python -m babylm.speech.transcribe model_path=outputs/my_run input=hello.wav output_dir=hello
        python -m babylm.speech.transcribe model_path=outputs/my_run input=test.tsv infer_target_lang=de output_dir=de
        python -m babylm.speech.transcribe model_path=outputs/my_run input=test.en references=test.de output_dir=text
