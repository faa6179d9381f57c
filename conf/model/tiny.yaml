# GPT-BERT, causal and bidirectional: 1.5M parameters with 4,096 token types.
_target_: babylm.models.gpt_bert.GptBert
layers: 4
width: 128
heads: 2
feed_forward: 384
dropout: 0.1
