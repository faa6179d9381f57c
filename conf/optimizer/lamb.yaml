_target_: babylm.training.optimizers.lamb.Lamb
lr: 7e-3  # the peak of the schedule
betas: [0.9, 0.98]
eps: 1e-8
weight_decay: 0.1  # matrices only
