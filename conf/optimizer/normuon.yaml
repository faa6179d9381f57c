_target_: babylm.training.optimizers.normuon.NorMuon
lr: 0.02  # the peak for the hidden matrices
momentum: 0.95
polar_express: true  # false: Muon's fixed quintic
cautious: true  # the hidden matrices decay only where their step agrees
row_beta: 0.95  # of each output's second moment; null leaves the rows as they are
adamw_lr: 6e-3  # the peak for all that AdamW trains, with betas and eps
embedding_lr: null  # these three replace it for their group
head_lr: null
vector_lr: null  # biases and scalars
betas: [0.9, 0.98]
eps: 1e-8
weight_decay: 0.1  # matrices only
adamw_weight_decay: null  # replaces it for those that AdamW trains
