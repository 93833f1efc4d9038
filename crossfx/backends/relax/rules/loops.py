"""Loops, which Relax lacks.

A recursive function would take a frame of the C stack for each step, and overflow it. So a loop is
a chain of functions, each of which calls the one below a few times while the loop goes on.
"""

from __future__ import annotations

import functools

import attrs
import tvm
from tvm import relax, tirx

from crossfx.backends.relax import loops
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import Index, loop_over
from crossfx.backends.relax.rules.control import Subroutine
from crossfx.backends.relax.table import RULES
from crossfx.ir.specs import TensorSpec

_CALLS_PER_LEVEL = 8
_LEVELS = 9
MOST_STEPS = _CALLS_PER_LEVEL**_LEVELS


@RULES.rule(loops.repeat)
def repeat(
    emit: Emitter, *operands: relax.Expr, body: Subroutine, carried: int
) -> list[relax.Expr]:
    for _ in range(_LEVELS):
        body = _repeated(emit.builder, body, carried)
    state = emit(body.call(emit, operands))
    results = [relax.TupleGetItem(state, index) for index in range(len(state.ty.fields))]
    for flag, message in zip(results[carried:], body.messages, strict=True):
        emit.require(flag, message)
    # A failed check ends the loop early, and is reported first.
    require_an_end(emit, results[0])
    return results[:carried]


def require_an_end(emit: Emitter, goes_on: relax.Expr) -> None:
    endless = f"a loop did not end in {MOST_STEPS} steps. Check its condition."
    emit.require(relax.op.logical_not(goes_on), f"{endless}\n  {emit.subject.place}")


def _repeated(builder: relax.BlockBuilder, inner: Subroutine, carried: int) -> Subroutine:
    """A function like `inner` that calls it again and again, until it stops or a check fails."""
    model = builder.get()[inner.function]
    parameters = list(relax.utils.copy_with_new_vars(model).params)
    first = len(parameters) - inner.arity
    sizes, carries = parameters[:first], parameters[first : first + carried]
    outer = parameters[first + carried :]
    name = f"{inner.function.name_hint}_loop"
    with builder.function(name, parameters, private=True, pure=model.is_pure):
        state = builder.emit(relax.Tuple([*carries, *(relax.const(True) for _ in inner.messages)]))
        for _ in range(_CALLS_PER_LEVEL):
            items = [relax.TupleGetItem(state, index) for index in range(len(state.ty.fields))]
            goes_on = functools.reduce(relax.op.logical_and, items[carried:], items[0])
            step = relax.Call(inner.function, [*sizes, *items[:carried], *outer])
            state = builder.emit(relax.If(goes_on, step, state))
        return attrs.evolve(inner, function=builder.emit_func_output(state))


@RULES.rule(loops.allocate)
def allocate(emit: Emitter, *, spec: TensorSpec) -> relax.Expr:
    """Not ``zeros``, which TVM would fold into a constant that every run then writes to."""
    return relax.op.builtin.alloc_tensor(relax.ShapeExpr(emit.shape(spec.shape)), spec.dtype, 0)


@RULES.rule(loops.store_row)
def store_row(
    emit: Emitter, rows: relax.Expr, position: relax.Expr, row: relax.Expr, *, spec: TensorSpec
) -> relax.Expr:
    def declare(name: str, like: TensorSpec) -> tirx.Buffer:
        return tirx.decl_buffer(emit.shape(like.shape), like.dtype, name, layout=None)

    target, at, source = map(declare, ("rows", "position", "row"), emit.operands)

    def store(index: Index) -> tirx.Stmt:
        value = tirx.BufferLoad(source, index)
        return tirx.BufferStore(target, value, [tirx.BufferLoad(at, []), *index])

    symbols = emit.symbols_beside([target, source])
    kernel = tirx.PrimFunc([target, at, source, *symbols], loop_over(source.shape, store))
    callee = emit.builder.add_func(tvm.s_tir.renew_defs(kernel), "store_row")
    return relax.op.call_tir_inplace(callee, [rows, position, row, *symbols], 0, emit.type_of(spec))
