early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: auto  # the objective's first validation metric
  mode: min
  patience: 3  # validations without a gain; see validation.every_steps
  min_delta: 0.0
