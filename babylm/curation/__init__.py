"""Instruction data: prompts, tokens, filters and balanced samples."""
