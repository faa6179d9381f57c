# Any causal or masked language model of transformers, from random weights.
_target_: babylm.models.native.Native
config: gpt_neox  # a model type, a folder, a config.json, or owner/name on the Hub
# null keeps the config's size. A bare model type gets the sizes of model=tiny, and a context of 1024.
layers: null
width: null
heads: null
feed_forward: null
context: null
dropout: 0.1  # sets every dropout rate of the config
overrides: {}  # the config's own keys; add one with +model.overrides.KEY=VALUE
