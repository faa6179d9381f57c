defaults: [rotary_tiny, _self_]
_target_: n_hot.NHot
