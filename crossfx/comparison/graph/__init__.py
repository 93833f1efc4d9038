"""A canonical graph made ready for comparison, and its evaluation in NumPy."""
