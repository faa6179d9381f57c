defaults: [command, _self_, finetune_hyperparameters@finetune]

model_path: ???  # a run folder, a model folder or a Hub id
eval_data: babylm  # the official sets, a folder that holds them, or a list such as [babylm,my_ewok]
backend: null  # causal, mlm or mntp; by default from the run or the architecture
track: null  # strict_small or strict; by default the run's
output_dir: null  # by default submission/BACKEND in the run, or outputs/submit/MODEL/BACKEND
milestones: true  # the run's, or the revisions on the Hub; also a folder with chck_1M and so on, or false
check: false  # true only checks the rules and the data, and fails if anything is amiss
keep_short: false  # true also puts a set with other row counts than the official one into the file
revision: null  # of a model on the Hub
trust_remote_code: false
devices: auto  # every GPU; also a number, or a list such as [0,1]
batch_tokens: null  # per forward pass; changes memory and speed
eval_encoding: null  # of files that are not UTF-8 or UTF-16, such as cp1252
eval_revision: null  # of the official sets: a branch, tag or commit
cache_dir: null

hydra:
  help:
    header: |-
      Compute every score of the BabyLM leaderboard, and write the file to upload. Run it again to continue.

        python -m babylm.submit model_path=outputs/my_run check=true
        python -m babylm.submit model_path=outputs/my_run 'eval_data=[babylm,evaluation_data]'
        python -m babylm.submit model_path=owner/model backend=causal track=strict
