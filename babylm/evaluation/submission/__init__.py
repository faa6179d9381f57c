"""From a model to the file that the leaderboard takes."""
