_target_: babylm.objectives.gpt_bert.GptBertObjective
mntp_ratio: 15  # masked batches or rows for each causal one
mix: batches  # rows: every batch holds both kinds
