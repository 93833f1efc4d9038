"""Real tensors at the boundary: whose they are, how a call passes them, and whether two agree."""
