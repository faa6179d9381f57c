_target_: babylm.masking.amlm_paper.PaperAmlmMasker
amlm_update_interval: ${usually:200}  # optimizer steps
rescale: true  # false: use the table as it is, whatever rate that gives
