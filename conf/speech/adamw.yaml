# @package optimizer
# Applies to speech training with AdamW only, so that the other optimizers keep their own rates.
lr: 1.5e-3
