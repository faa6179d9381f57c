"""Speed as ratios to baselines that do the same work in the same run."""
