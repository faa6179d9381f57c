_target_: babylm.objectives.rtd.Rtd
discriminator_weight: 50
