defaults: [command, _self_]

checkpoint: ???  # a .ckpt file, or a run folder for its last checkpoint
output_dir: ???  # a new or empty folder; the challenge's scorer names its results after it
push_to_hub: null  # owner/name: upload the model, and the run's milestones as revisions chck_1M, ...
private: true  # of a repository that the upload creates; false makes any public, as a submission needs
license: null  # for the card, by the Hub's name for it, such as mit; by default unknown
trust_remote_code: false  # run the model code in the checkpoint even if no module of yours has the same

hydra:
  help:
    header: |-
      Turn a checkpoint into a Hugging Face folder with a model card.

        python -m babylm.export checkpoint=outputs/my_run output_dir=my-babylm
        python -m babylm.export checkpoint=outputs/my_run output_dir=my-babylm push_to_hub=me/my-babylm
