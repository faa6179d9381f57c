_target_: babylm.training.wandb_tracker.WandbTracker
# A key that is null leaves the choice to W&B's own variable.
project: null  # WANDB_PROJECT, or else babylm
entity: null  # WANDB_ENTITY
name: null  # WANDB_NAME, or else the run folder's name
group: null  # WANDB_RUN_GROUP, or else the sweep folder's name
tags: null  # WANDB_TAGS; here a list, such as [a,b]
mode: null  # WANDB_MODE, or else online if you are logged in and offline if not
timeout: 30  # seconds to wait for the server before going offline
