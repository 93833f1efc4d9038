"""Names the cause of a divergence, in the user's terms."""
