"""Speed and memory, as ratios beside a peer in one run. See ``python -m benchmarks --help``."""
