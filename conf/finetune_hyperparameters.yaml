# The challenge's hyperparameters for fine-tuning.
seed: 42
epochs: null  # 30 for wsc, otherwise 10
batch_size: null  # 16 for boolq and multirc, otherwise 32
valid_batch_size: 64
lr: 3e-5
betas: [0.9, 0.999]
eps: 1e-8
weight_decay: 0.01
warmup: 0.06  # a share of the steps
final_ratio: 0.1  # where the cosine ends, as a share of lr
max_length: 512
padding_side: left
pooling: last  # or first, or mean
head_dropout: 0.1
head_norm_eps: 1e-5
model_dropout: true  # false turns the pretrained model's own dropout off
