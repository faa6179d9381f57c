{}  # add any Lightning callback: +callbacks.NAME._target_=lightning.pytorch.callbacks.LearningRateMonitor
