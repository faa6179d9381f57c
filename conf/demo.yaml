# The demo corpus is small, so it takes these in place of the values marked "usually".
data:
  batch_size: 16
trainer:
  max_epochs: 2
validation:
  at_start: true
masking:
  amlm_update_interval: 50
