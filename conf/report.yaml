defaults:
  - command
  - _self_

runs: ???  # a folder with runs at any depth, or a list of such folders
baseline: null  # values of the setting to compare with: standard, or [standard,lamb]; null is the sweep's first
output_dir: null  # null is the folder of the runs

hydra:
  help:
    header: |-
      Examples:
        python -m babylm.report runs=multirun/masking
        python -m babylm.report runs=[multirun/first,multirun/second] baseline=standard

      Compares runs: finds the settings that vary, groups the seeds, and says which differences are more than noise.
