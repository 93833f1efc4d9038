"""The public functions: `compare` and `transfer_weights`."""
