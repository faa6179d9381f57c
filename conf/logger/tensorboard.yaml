# Needs: pip install tensorboard
_target_: lightning.pytorch.loggers.TensorBoardLogger
save_dir: null  # the run folder
name: tensorboard
version: ""  # one folder, so that a resumed run is one curve
default_hp_metric: false
