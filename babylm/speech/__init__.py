"""Joint speech and text to text: one model that recognises and translates."""
