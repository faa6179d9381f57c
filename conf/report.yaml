defaults:
  - command
  - _self_

runs: ???  # a folder with runs at any depth, or a list of such folders
baseline: null  # values of the setting to compare with: standard, or [standard,lamb]; null is the sweep's first
names: null  # short ones, by a value of each setting: {standard:MLM,amlm:AMLM}; or a list, in the table's order
models: null  # output folders of evaluate or submit, such as a baseline's, for further rows of the table
metrics: null  # the table's columns, such as [blimp,valid/bits_per_byte]; the first is the headline's
output_dir: null  # null is the folder of the runs

hydra:
  help:
    header: |-
      Examples:
        python -m babylm.report runs=multirun/masking
        python -m babylm.report runs=[multirun/first,multirun/second] baseline=standard

      Compares runs: finds the settings that vary, groups the seeds, and says which differences are more than noise.
