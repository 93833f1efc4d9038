"""Pairs the layers of two graphs, and maps the weights of one onto the other."""
