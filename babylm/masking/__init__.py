"""Which tokens to predict: one file for each strategy."""
