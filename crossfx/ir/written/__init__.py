"""The graph as written: the model's own calls, with regions, branches and in-place writes."""
