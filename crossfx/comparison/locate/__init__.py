"""Finds the fewest ops at which the values of two aligned graphs diverge."""
