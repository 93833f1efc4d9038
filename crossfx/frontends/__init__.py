"""One package for each framework. Each exports `FRAMEWORK`: see `crossfx.ir.frontend`."""
