"""From the token store to the batch of each step."""
