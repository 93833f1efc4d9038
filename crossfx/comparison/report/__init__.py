"""Findings and reports, as text, JSON and HTML."""
