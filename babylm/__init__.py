"""Pretrain language models on little text, and find out whether a trick helped."""

__version__ = "0.1.0"
