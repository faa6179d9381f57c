_target_: babylm.training.wandb_tracker.WandbTracker
project: babylm
entity: null
name: null  # the run folder's name
group: null  # the sweep folder's name
tags: []
mode: null  # WANDB_MODE; without it online if you are logged in, otherwise offline
timeout: 30  # seconds to wait for the server before going offline
