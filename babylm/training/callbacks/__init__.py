"""What happens between two optimizer steps, one concern a file."""
