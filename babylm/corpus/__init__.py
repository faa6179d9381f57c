"""Text as people save it: reading, sources, mixing and the demo corpus."""
