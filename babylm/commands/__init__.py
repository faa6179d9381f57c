"""What each of the larger commands does, from top to bottom. Its entry imports it late, so that --help is quick."""
