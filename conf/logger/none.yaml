_target_: babylm.training.tracking.Tracker
