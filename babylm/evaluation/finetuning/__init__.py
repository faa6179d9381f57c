"""Fine-tuning on (Super)GLUE and on a user's own classification tables."""
