"""Records the calls that a Paddle model's own code makes."""
