"""Models that other models come from: parents, teachers, the scorers of curricula, and merging."""
