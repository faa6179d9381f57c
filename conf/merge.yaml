defaults: [command, _self_]

models: ???  # a list of runs, milestones, model folders or Hub ids, with one config and one tokenizer
weights: null  # one for each, in any scale; null is the plain mean
output_dir: ???  # a new or empty folder

hydra:
  help:
    header: |-
      Examples:
        python -m babylm.merge 'models=[outputs/branch_a,outputs/branch_b]' output_dir=outputs/merged
        python -m babylm.merge 'models=[outputs/branch_a,outputs/branch_b]' 'weights=[3,1]' output_dir=outputs/merged

      Writes the weighted mean of models that branch from one checkpoint.
