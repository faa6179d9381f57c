# DeBERTa-v2 from transformers: bidirectional, with relative positions only.
_target_: babylm.models.native.Native
config: deberta-v2
layers: 4
width: 128
heads: 2
feed_forward: 512
context: 1024  # the longest training row, and the distance at which positions stop differing
dropout: 0.1
overrides:  # keys of DebertaV2Config; add one with +model.overrides.KEY=VALUE
  relative_attention: true
  position_biased_input: false
  pos_att_type: [p2c, c2p]
  position_buckets: 256
  share_att_key: true
  norm_rel_ebd: layer_norm
