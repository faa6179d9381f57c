"""GPT-BERT, the adapters for transformers architectures and plain modules, and their exports."""
