# Shared by every command that trains.
defaults:
  - command
  - _self_

seed: 0
run_dir: null  # a new folder under outputs/; name an unfinished run to continue it. With -m: the sweep's folder
cache_dir: null  # the user's cache folder

trainer:
  max_steps: null  # wins over max_epochs
  max_epochs: 10
  accelerator: auto
  devices: auto  # every GPU, or one CPU process
  num_nodes: 1
  precision: auto  # bf16-mixed on a GPU that has it, otherwise 32-true
  gradient_clip_val: 2.0
  log_every_n_steps: 10

schedule:  # of the learning rate; the lengths are shares of the run
  warmup: 0.016
  cooldown: 0.016
  final_ratio: 0.1  # where the cosine ends, as a share of the peak

checkpoint:
  every_steps: 200

validation:
  every_steps: 200
  at_start: true  # also measure the untrained model, as step 0

hydra:
  sweep:
    dir: ${sweep_folder:multirun/${now:%Y-%m-%d_%H-%M-%S}}
