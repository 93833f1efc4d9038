"""Records the calls that a Torch model's own code makes."""
