"""The checks that a comparison makes, and the verdict that weighs them."""
