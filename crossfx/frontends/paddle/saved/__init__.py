"""Saved Paddle programs, as layers that the ordinary tracer can record.

`files` and `weights` open what `paddle.jit.save` wrote, and `reader` turns Paddle's program into
the plain records of `program`. `simplify` undoes what static mode spelled out, `scopes` cuts the
result by the layers of the original, and `layers` makes a layer of each piece. Under a trace those
call the eager kernel of each op (`running`, `kernels`). Outside one, the whole program runs in
Paddle's own executor, so that a comparison does not rest on this package's reading of the file.
"""
