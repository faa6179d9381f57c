# GPT-BERT, causal and bidirectional: 30M parameters with 8,192 token types.
_target_: babylm.models.gpt_bert.GptBert
layers: 12
width: 384
heads: 6
feed_forward: 1280
dropout: 0.1
