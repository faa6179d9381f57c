_target_: babylm.objectives.mtp.Mtp
mtp_k_start: 2  # how far ahead to predict at first
switch_at: 0.5  # the share of the run after which the next token is predicted
