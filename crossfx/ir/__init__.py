"""The framework-neutral IR: graphs as written, canonical graphs, and what both frontends share."""
