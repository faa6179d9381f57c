# Your own nn.Module: model=own model._target_=lstm.Lstm, and +model.KEY=VALUE for its constructor.
_target_: ???
