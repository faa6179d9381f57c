# Shared by every command that trains.
defaults:
  - command
  - _self_

seed: 0
run_dir: null  # a new folder under outputs/; name an unfinished run to continue it. With -m: the sweep's folder
cache_dir: null  # the user's cache folder
optimized_metric: null  # the metric that a sweeper gets back, such as valid/bits_per_byte

trainer:  # add any other argument of Lightning's Trainer with a plus: +trainer.profiler=simple
  max_steps: null  # wins over max_epochs
  max_epochs: 10
  accelerator: auto
  devices: auto  # every GPU, or one CPU process; also a number, or a list such as [0,1]
  num_nodes: 1
  precision: auto  # bf16-mixed on a GPU that has it, otherwise 32-true; fastest: also on a CPU that has it
  gradient_clip_val: 2.0
  log_every_n_steps: 10

schedule:  # of the learning rate; the lengths are shares of the run
  shape: cosine  # flat stays at the peak until the cooldown, which then ends at final_ratio
  warmup: 0.016
  cooldown: 0.016
  final_ratio: 0.1  # where the cosine ends, as a share of the peak

checkpoint:
  every_steps: 200

validation:
  every_steps: 200
  at_start: true  # also measure the untrained model, as step 0

hydra:
  callbacks:
    record:
      _target_: babylm.cli.sweeps.SweepRecord
  sweep:
    dir: ${sweep_folder:multirun/${now:%Y-%m-%d_%H-%M-%S}}
