"""The framework-neutral IR: what both levels share, then `written` and `canonical`."""
