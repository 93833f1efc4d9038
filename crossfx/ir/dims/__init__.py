"""Sizes that may be symbolic: integer polynomials over symbols, floor division, min and max.

A symbol stands for a size of 0 or more: a named axis of an input, or a count that depends on data
and is known only as the graph runs (``#1``). ``==`` on dims is structural. Questions about values
go through `Condition`. What cannot be proved, the ambient `ShapeEnv` decides and records: as a
guard on the inputs, or as an assertion in the graph if it depends on data.
"""

# ruff: noqa: F401
from crossfx.ir.dims.conditions import (
    Condition,
    ShapeEnv,
    equal,
    expect,
    failure_message,
    provably_equal,
)
from crossfx.ir.dims.expressions import (
    FUNCTIONS,
    Applied,
    Atom,
    Dim,
    Shape,
    Symbol,
    SymDim,
    bounds,
    ceil_divide,
    data_symbol,
    data_symbols,
    evaluate,
    is_data_dependent,
    maximum,
    minimum,
    product,
    renumbered,
    substitute,
    symbol,
    symbol_name,
    symbols_of,
)
