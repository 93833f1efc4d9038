"""To and from torch.fx graphs and exported programs."""
