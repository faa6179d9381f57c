"""Turns a model into a Hugging Face folder, and back."""
