"""Compares a model with its port: aligns their graphs, maps their weights, explains each fault."""

from crossfx.comparison.comparing import compare
from crossfx.comparison.report import Finding, Report
from crossfx.comparison.transferring import transfer_weights

__all__ = ["Finding", "Report", "compare", "transfer_weights"]
