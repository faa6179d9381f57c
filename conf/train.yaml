defaults:
  - run
  - text
  - _self_
  - data: demo
  - tokenizer: morfessor_bpe
  - packing: concat
  - shuffle: none
  - masking: standard
  - objective: gpt_bert
  - model: tiny
  - optimizer: muon
  - logger: wandb
  - experiment: null

masking:
  mask_ratio: 0.30  # at the first step
  mask_ratio_end: 0.15  # at the last
  amlm_update_interval: null  # set by the adaptive strategies; here so that one sweep can mix them with others

z_loss: 0.0  # the weight of each scored position's squared log-sum-exp
ema_decay: null  # such as 0.999: validate and export a moving average of the weights

trainer:
  max_epochs: ${if_demo:2,10}
  compile: auto  # on a GPU, when all rows are full

validation:
  at_start: ${if_demo:true,false}
  max_tokens: 32768  # a fixed sample of the validation text

evaluation:
  every_steps: null  # it always happens at the end
  tasks: null  # such as [blimp,supplement]; by default all in eval_data
  backend: null  # that of the objective; gpt_bert can also be scored as causal, which is much faster

hydra:
  help:
    header: |-
      Prepares a corpus, trains a language model, scores it and exports it.

      == Groups (choose with group=option) ==
      $APP_CONFIG_GROUPS
