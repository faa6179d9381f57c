"""Morfessor, BPE and the tokenizer that users load."""
