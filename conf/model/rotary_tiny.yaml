# A rotary transformer, causal and bidirectional: 1.9M parameters with 4,096 token types.
_target_: babylm.models.rotary.Rotary
layers: 4
width: 128
heads: 2
feed_forward: 384
dropout: 0.0  # of each sublayer's output
rotary_base: 10000  # null: no positions
qk_norm: true
activation: swiglu  # or relu2, which has a third fewer weights at the same feed_forward
zero_outputs: true  # each sublayer's last matrix starts at 0
soft_cap: 15  # of the logits; null for none
shortcut: true  # each layer mixes the embedding in
values: embedding  # where attention gets further values from; also first (layer), or own for none
unet: true  # skips from the first half of the layers to the second
gate: true  # on each head's result
unigram_bias: true  # the head has a bias, which starts at the tokens' frequencies
rank: null  # such as 192: embedding and head go through so many dimensions
tied: false  # true: one table for both, behind a dense layer and a norm
loops: 1  # passes through the layers
