# GPT-BERT, causal and bidirectional: 119M parameters with 16,384 token types.
_target_: babylm.models.gpt_bert.GptBert
layers: 12
width: 768
heads: 12
feed_forward: 2560
dropout: 0.1
