defaults:
  - command
  - _self_

runs: ???  # a folder with runs at any depth, or a list of such folders
baseline: null  # values of the setting to compare with: standard, or [standard,lamb]; null is the sweep's first
names: null  # by a value or a metric: {standard:MLM,amlm:AMLM,pairs:Gaps}; or a list for the settings, in the table's order
models: null  # output folders of evaluate or submit, such as a baseline's, for further rows of the table
metrics: null  # what is tested and in the table, such as [blimp,blimp/binding,bits_per_byte]; the first is the headline's
by_phenomenon: false  # true adds each task's phenomena
decimals: null  # in the table; null is 2 for scores and 4 for losses
spread: interval  # or sd, or none
mean: false  # true adds a column with the mean of the tasks
chance: true  # a row with the score of guessing
output_dir: null  # null is the folder of the runs

hydra:
  help:
    header: |-
      Examples:
        python -m babylm.report runs=multirun/masking
        python -m babylm.report runs=[multirun/first,multirun/second] baseline=standard

      Compares runs: finds the settings that vary, groups the seeds, and says which differences are more than noise.
