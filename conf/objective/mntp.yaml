_target_: babylm.objectives.mntp.Mntp
