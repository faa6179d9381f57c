# The defaults are those of the OpenOrca subset in the MLPerf Llama 2 benchmark.
defaults:
  - command
  - _self_

dataset_pq_path: ???  # Parquet, JSON Lines, CSV or TSV
model_dir: ???  # a Hugging Face tokenizer, by folder or name
export_dir: ???
stem: open_orca_gpt4_tokenized_llama  # how the files' names begin
encoding: null  # of an input that is not Unicode, such as cp1252
tsv_quotes: null  # csv if a spreadsheet added the quotes in a TSV file, text if they belong to the text

seqlen_limit: 1024  # input and output must each have fewer tokens
response_init_token: 29871  # appended to tok_input: a space in Llama 2; null for none
num_total_samples: 24576  # in equal parts from each origin
calibration_subset_size: 1000
sample_seed: 1337
calibration_seed: 12345

columns:  # their names in the input; id and system_prompt may be null
  id: id
  system_prompt: system_prompt
  question: question
  response: response

templates:
  with_system: "<s>[INST] <<SYS>>\n{system_prompt}\n<</SYS>>\n\n{question} [/INST]"
  without_system: "<s>[INST] {question} [/INST]"
  text: "{input} {output}"  # for sampled_<n>.jsonl

filters:  # in this order; filters.NAME=null turns one off
  missing:
    _target_: babylm.curation.filters.Missing
    columns: [question, output]
  characters:
    _target_: babylm.curation.filters.Characters
    columns: [input, output]
    allowed: "’–“”—"  # besides ASCII
  too_long:
    _target_: babylm.curation.filters.TooLong
    limit: ${seqlen_limit}
  short_output:
    _target_: babylm.curation.filters.ShortOutput
    min_tokens: 3
  blocked_prompt:
    _target_: babylm.curation.filters.BlockedPrompt
    origins: [niv, t0]  # null for all
    prompts:  # MLCommons' list, to the letter
      - ""
      - "You are an AI assistant that follows instruction extremely well. Help as much as you can."
      - "You are an AI assistant. Provide a detailed answer so user don’t need to search outside to understand the answer."
      - "You are an AI assistant. Provide a detailed answer so user don't need to search outside to understand the answer."
      - "User will you give you a task with some instruction. Your job is follow the instructions as faithfully as you can. While answering think step-by-step and justify your answer."
      - "Explain how you used the definition to come up with the answer."
  keyphrase:
    _target_: babylm.curation.filters.Keyphrases
    phrases: []  # such as [{col: output, phrase: sorry, startswith: false, case: false}]

hydra:
  help:
    header: |-
      Filter, tokenize and sample instruction data, as docs/curation.md describes.

        python -m babylm.curate dataset_pq_path=1M-GPT4-Augmented.parquet model_dir=llama-2-70b-chat/ export_dir=orca
        python -m babylm.curate dataset_pq_path=mine.jsonl model_dir=gpt2 export_dir=mine response_init_token=null
