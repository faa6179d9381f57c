# Shared by every command: Hydra leaves no files of its own, and leaves logging as it is.
defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
  job:
    chdir: false
  help:
    footer: Change a setting with key=value, sweep with -m key=a,b, and see the result with --cfg job.
    template: |
      ${hydra.help.header}

      == Settings ==
      $CONFIG
      ${hydra.help.footer}
