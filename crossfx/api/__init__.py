"""The public functions and classes: tracing, compiling, loading and the Dynamo backend."""
