"""One package for each framework. Each exports `FRAMEWORK`: see `common.protocol`."""
