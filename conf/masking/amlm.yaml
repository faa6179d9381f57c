_target_: babylm.masking.amlm.AmlmMasker
amlm_update_interval: ${usually:200}  # optimizer steps
rescale: true  # false: use the table as it is, whatever rate that gives
amlm_lambda: 0.2  # 0 is standard masking, 1 follows the model alone
