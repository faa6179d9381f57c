"""GPT-BERT, the adapter for transformers architectures, and their exports."""
