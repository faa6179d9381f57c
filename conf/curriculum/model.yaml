# By a model's loss, lowest first. Its words count against the budget.
_target_: babylm.lineage.difficulty.ModelLoss
model_path: ???  # a run, a model folder or a Hub id
backend: null  # the model's own; a GPT-BERT can also score as causal
trust_remote_code: false
unit: passage  # what gets a score: a line, a passage of whole lines, or a document
passage_tokens: 128
order: forward  # reverse and random are the controls
pacing: linear  # quadratic, root, exp, log or step; sorted goes through all text in each epoch instead
first_share: 0.1  # of the text, easiest first
grow_from: 0.0625  # the shares of the run between which that grows to all
grow_until: 0.875
