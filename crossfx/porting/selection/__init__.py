"""Instruction selection: from a canonical graph to a flat list of the target's statements."""
