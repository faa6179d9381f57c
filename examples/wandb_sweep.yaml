# The same search, run by W&B: `wandb sweep examples/wandb_sweep.yaml`, then the `wandb agent` line that it prints.
method: bayes
run_cap: 12
metric:
  name: valid/bits_per_byte
  goal: minimize
parameters:
  optimizer.lr:
    distribution: log_uniform_values
    min: 0.001
    max: 0.2
program: babylm.train
command: ["${env}", "${interpreter}", "-m", "${program}", "objective=clm", "${args_no_hyphens}"]
