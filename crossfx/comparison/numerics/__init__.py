"""Whether two arrays hold the same values, up to rounding and layout."""
