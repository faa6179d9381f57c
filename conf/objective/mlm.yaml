_target_: babylm.objectives.mlm.Mlm
