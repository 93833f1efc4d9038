"""Saved Paddle programs, as layers that the ordinary tracer can record.

`files` and `weights` open what `paddle.jit.save` wrote, and `reader` turns Paddle's program into
the plain records of `program`. `simplify` undoes what static mode spelled out, and `layers` cuts
the result into one layer for each scope. Under a trace those call the eager kernel of each op
(`kernels`, `control`). Outside one, the whole program runs in Paddle's own executor, so that a
comparison does not rest on this package's reading of the file.
"""
