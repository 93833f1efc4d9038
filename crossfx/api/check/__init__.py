"""Holds a compiled model to eager: whether they differ beyond rounding, and in which layer."""
