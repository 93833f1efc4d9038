"""Branches on data, and raising from compiled code."""

from collections.abc import Sequence

import attrs
from tvm import relax, tirx

from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.table import RULES
from crossfx.ir import dims, ops
from crossfx.ir.dims import Condition
from crossfx.ir.specs import tensor_specs

_RELATIONS = {"==": tirx.EQ, "!=": tirx.NE, "<": tirx.LT, "<=": tirx.LE}


@attrs.frozen
class Subroutine:
    """A body, as a function of the symbols and its inputs. It returns results, then check flags.

    A body is not written inline, because TVM's memory planner would hand storage that only one
    branch allocates to the code that follows it.
    """

    function: relax.GlobalVar
    messages: list[str]


@RULES.rule(ops.cond)
def cond(
    emit: Emitter,
    predicate: relax.Expr,
    *operands: relax.Expr,
    then: Subroutine,
    otherwise: Subroutine,
) -> list[relax.Expr]:
    arms, count = (then, otherwise), len(tensor_specs(emit.node.spec))
    sizes = [relax.ShapeExpr(emit.symbols)] if emit.symbols else []
    messages = [message for arm in arms for message in arm.messages]
    passed = emit(relax.op.ones((), "bool")) if messages else None

    def body(taken: Subroutine) -> relax.Expr:
        call = relax.Call(taken.function, [*sizes, *operands])
        if not messages:
            return call
        own = (relax.TupleGetItem(call, index) for index in range(count + len(taken.messages)))
        results = [next(own) for _ in range(count)]
        flags = [next(own) if arm is taken else passed for arm in arms for _ in arm.messages]
        return relax.Tuple([*results, *flags])

    chosen = emit(relax.If(predicate, *map(body, arms)))
    for index, message in enumerate(messages, count):
        emit.require(relax.TupleGetItem(chosen, index), message)
    return [relax.TupleGetItem(chosen, index) for index in range(count)]


def enforce_guards(emit: Emitter) -> None:
    """Assert that the sizes are ones for which the graph is right."""
    positive = {Condition(0, "<", dims.symbol(symbol.name)): "" for symbol in emit.symbols}
    for guard, place in {**positive, **emit.graph.shapes.guards}.items():
        holds = _RELATIONS[guard.relation](emit.dim(guard.left), emit.dim(guard.right))
        raise_unless(
            emit.builder, [f"the trace holds only when {guard}\n  {place}".strip()], [holds]
        )


def raise_unless(
    builder: relax.BlockBuilder, messages: Sequence[str], flags: Sequence[relax.Expr]
) -> None:
    """Add assertions to the function being built, which makes it impure."""
    for message, flag in zip(messages, flags, strict=True):
        builder._func._is_pure = False
        text = message.replace("{", "{{").replace("}", "}}")
        builder.emit(relax.op.assert_op(flag, format=text), "_")
