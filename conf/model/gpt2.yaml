# GPT-2 from transformers: causal.
_target_: babylm.models.native.Native
config: gpt2
layers: 4
width: 128
heads: 2
feed_forward: 512
context: 1024  # the longest input, also in evaluation
dropout: 0.1
overrides:  # keys of GPT2Config; add one with +model.overrides.KEY=VALUE
  activation_function: gelu_pytorch_tanh  # GPT-2's own function, as one operation
