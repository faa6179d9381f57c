"""The networks: GPT-BERT, rotary, and adapters for transformers architectures and plain modules."""
