"""Paddle's eager mode on tensors that have no data, which leaves a canonical graph behind."""
