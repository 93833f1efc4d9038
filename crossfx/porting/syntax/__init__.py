"""The Python that a port is made of, as trees that can be compared, rewritten and printed."""
