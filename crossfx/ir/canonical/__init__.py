"""The canonical graph: how it is built, walked, rewritten and run. Its ops are in `ir.ops`."""
