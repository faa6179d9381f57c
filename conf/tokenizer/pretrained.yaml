_target_: babylm.tokenization.recipes.Pretrained
path: ???  # a folder, or a name on the Hugging Face Hub
revision: null  # of one on the Hub: a branch, tag or commit
morfessor_model_path: null  # segment with this model first; the keys below apply only then
boundary: split  # space suits a tokenizer that was trained on morphs with spaces between them
letters: ascii
min_word_len: 3
min_morph_len: 2
