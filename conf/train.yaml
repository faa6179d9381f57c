defaults:
  - run
  - text
  - _self_
  - data: demo
  - tokenizer: morfessor_bpe
  - packing: concat
  - filter: none
  - transform: none
  - curriculum: none
  - shuffle: none
  - masking: standard
  - objective: gpt_bert
  - model: tiny
  - optimizer: muon
  - logger: wandb
  - callbacks: none
  - experiment: null

masking:
  mask_ratio: 0.30  # at the first step
  mask_ratio_end: 0.15  # at the last
  amlm_update_interval: null  # set by the adaptive strategies; here so that one sweep can mix them with others

init_from: null  # a run, a milestone or a Hugging Face model, whose weights and tokenizer this run starts from
distill:
  teachers: null  # a list of the same, with this run's token ids
  alpha: 0.5  # the weight of the objective's own loss; the teachers' has the rest
  temperature: 1.0
  backend: null  # of teachers from elsewhere, if their class does not tell it: causal, mlm or mntp
trust_remote_code: false  # true runs the code that such models bring along

check: false  # true only tests the model, the masker and the objective, in seconds
z_loss: 0.0  # the weight of each scored position's squared log-sum-exp
ema_decay: null  # such as 0.999: validate and export a moving average of the weights
tail_average: null  # such as 0.2: instead, their mean over this last share of the steps

trainer:
  max_epochs: ${usually:10}
  compile: auto  # when all rows are full: on a GPU, and for a long run of rotary on a CPU

validation:
  at_start: ${usually:false}
  max_tokens: 32768  # a sample of 4 characters of text for each, the same for every tokenizer and packing

evaluation:
  every_steps: null  # it always happens at the end
  tasks: null  # such as [blimp,supplement]; by default all in eval_data
  backend: null  # that of the objective; gpt_bert can also be scored as causal, which is much faster

hydra:
  help:
    header: |-
      Examples:
        python -m babylm.train masking=amlm objective=gpt_bert
        python -m babylm.train data.train=corpus/ eval_data=babylm_fast callbacks=early_stopping
        python -m babylm.train -m masking=standard,amlm seed=1,2,3 run_dir=multirun/masking
        python -m babylm.train --config-dir my_conf model=my_model objective=clm check=true

      Prepares a corpus, trains a language model, scores it and exports it.

      == Groups (choose with group=option) ==
      $APP_CONFIG_GROUPS
