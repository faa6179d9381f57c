# Llama from transformers: causal.
_target_: babylm.models.native.Native
config: llama
layers: 4
width: 128
heads: 2
feed_forward: 384
context: 1024  # the longest input, also in evaluation
dropout: 0.1  # Llama drops attention weights only
overrides:  # keys of LlamaConfig; add one with +model.overrides.KEY=VALUE
  tie_word_embeddings: true
