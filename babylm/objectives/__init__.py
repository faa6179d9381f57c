"""What the model predicts: one file for each objective."""
