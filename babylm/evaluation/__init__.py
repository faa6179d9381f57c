"""Zero-shot scoring on the challenge's tasks and on minimal pairs."""
