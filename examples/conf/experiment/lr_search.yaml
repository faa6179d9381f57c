# @package _global_
# A search for the learning rate. It needs the extra: pip install -e '.[optuna]' in babylm's checkout
defaults:
  - override /objective: clm
  - override /hydra/sweeper: optuna

optimized_metric: valid/bits_per_byte

hydra:
  mode: MULTIRUN
  sweeper:
    direction: minimize
    n_trials: 12
    n_jobs: 1
    max_failure_rate: 1.0  # a rate that diverges does not end the search
    sampler:
      seed: 0  # the same command then repeats the same trials, and so continues a stopped search
      n_startup_trials: 5
    params:
      optimizer.lr: tag(log, interval(0.001, 0.2))
