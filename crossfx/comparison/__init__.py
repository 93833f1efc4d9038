"""Compares a model with its port: aligns their graphs, maps their weights, explains each fault."""

from crossfx.comparison.api.comparing import compare
from crossfx.comparison.api.training import compare_training
from crossfx.comparison.api.transferring import transfer_weights
from crossfx.comparison.report.findings import Finding, Report

__all__ = ["Finding", "Report", "compare", "compare_training", "transfer_weights"]
