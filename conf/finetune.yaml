defaults: [command, _self_, finetune_hyperparameters]

model_path: ???  # a run folder, a model folder or a Hub id
eval_data: babylm  # the official GLUE files, a folder with NAME.train.jsonl and NAME.valid.jsonl, or one table
tasks: null  # only these, such as [mrpc,rte]
output_dir: null  # by default a new folder under outputs/finetune. With -m: the sweep's folder
text_columns: null  # of your own table: one or two, such as [question,answer]
label_column: label
metric: null  # accuracy, f1 or matthews for classes, pearson or spearman for a regression; by default by the labels
revision: null  # of a model on the Hub
trust_remote_code: false
devices: auto  # every GPU; also a number, or a list such as [0,1]
batch_tokens: null  # per forward pass; changes memory, not the batch
eval_encoding: null  # of files that are not UTF-8 or UTF-16, such as cp1252
eval_tsv_quotes: null  # csv if a spreadsheet added the quotes in a TSV file, text if they belong to the sentences
eval_revision: null  # of the official files: a branch, tag or commit
cache_dir: null

hydra:
  callbacks:
    seeds:
      _target_: babylm.cli.seeds.SeedSummary
  sweep:
    dir: ${sweep_folder:multirun/${now:%Y-%m-%d_%H-%M-%S},output_dir}
  help:
    header: |-
      Fine-tune a run or any Hugging Face model on (Super)GLUE with the challenge's hyperparameters, or on your own table.

        python -m babylm.finetune model_path=outputs/my_run
        python -m babylm.finetune -m model_path=outputs/my_run 'tasks=[mrpc,rte]' seed=1,2,3
        python -m babylm.finetune model_path=outputs/my_run eval_data=reviews.csv label_column=stars
