defaults: [command, _self_, eval_columns@eval_columns]

model_path: ???  # a run folder, a folder of runs, a model folder or a Hub id
eval_data: null  # a folder of tasks, a file of pairs or reading times, or the official sets: babylm, babylm_fast
milestones: null  # true also scores each of the model's milestones; or the folder with chck_1M and so on
surprisal: null  # a text file, to get the surprisal of each of its words
stimuli: null  # a table whose rows are words, regions or sentences, with any columns of conditions
start_token: null  # true puts the start token first, also for GPT-2; null does for stimuli, and else as the tokenizer does
word_boundary: null  # Pimentel and Meister's correction of words and regions; null makes it, but not for SyntaxGym
within_word: false  # true masks the rest of a token's word too, as Kauf and Ivanova do
backend: null  # causal, mlm, mntp or rtd; by default from the run, with its objective's own rule, or from the architecture
model:  # other arguments for a rotary model's constructor, or your own network's; add further ones with +
  loops: null
output_dir: null  # by default a new folder under outputs/evaluate
tasks: null  # score only these, such as [blimp,supplement]
revision: null  # of a model on the Hub, such as chck_10M
trust_remote_code: false  # run the code that a model brings; not needed for stock exports, or if your modules have the same
device: auto
batch_tokens: null  # per forward pass; changes memory and speed, not results
eval_encoding: null  # of item files that are not UTF-8 or UTF-16, such as cp1252
eval_tsv_quotes: null  # csv if a spreadsheet added the quotes in a TSV file, text if they belong to the sentences
eval_revision: null  # of the official sets: a branch, tag or commit
eval_max_tokens: 2048  # a longer candidate is refused
cache_dir: null  # where the official sets are kept

hydra:
  help:
    header: |-
      Score a run or any Hugging Face model on the BabyLM Challenge's tasks or on your own minimal pairs.

        python -m babylm.evaluate model_path=outputs/my_run eval_data=babylm_fast
        python -m babylm.evaluate model_path=openai-community/gpt2 eval_data=pairs.csv backend=causal
        python -m babylm.evaluate model_path=outputs/my_run eval_data=babylm_fast milestones=true
        python -m babylm.evaluate model_path=outputs/my_run surprisal=story.txt
        python -m babylm.evaluate model_path=multirun/my_sweep stimuli=stimuli.csv milestones=true

      eval_data is a folder of tasks, a file with sentence_good and sentence_bad, or babylm for the full sets.
      backend is causal, mlm, mntp or rtd; by default it follows from the run or the architecture.
