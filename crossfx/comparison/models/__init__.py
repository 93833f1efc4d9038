"""The two models: bound to their inputs, and run in their own frameworks."""
