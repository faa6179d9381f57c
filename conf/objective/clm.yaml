_target_: babylm.objectives.clm.Clm
