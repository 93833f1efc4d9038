"""Branches and sizes that depend on data, and raising from compiled code."""

from collections.abc import Sequence

import attrs
from tvm import relax, tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.table import RULES
from crossfx.ir import dims, ops
from crossfx.ir.dims import Condition, Shape, SymDim
from crossfx.ir.ops import selection
from crossfx.ir.specs import tensor_specs

_RELATIONS = {"==": tirx.EQ, "!=": tirx.NE, "<": tirx.LT, "<=": tirx.LE}


@attrs.frozen
class Subroutine:
    """A body, as a function of the symbols and its inputs. It returns results, then check flags.

    A body is not written inline, because TVM's memory planner would hand storage that only one
    branch allocates to the code that follows it.
    """

    function: relax.GlobalVar
    sizes: Shape
    arity: int
    messages: list[str]

    def call(self, emit: Emitter, operands: Sequence[relax.Expr]) -> relax.Expr:
        sizes = [relax.ShapeExpr(emit.shape(self.sizes))] if self.sizes else []
        return relax.Call(self.function, [*sizes, *operands])


@RULES.rule(ops.cond)
def cond(
    emit: Emitter,
    predicate: relax.Expr,
    *operands: relax.Expr,
    then: Subroutine,
    otherwise: Subroutine,
) -> list[relax.Expr]:
    arms, count = (then, otherwise), len(tensor_specs(emit.node.spec))
    messages = [message for arm in arms for message in arm.messages]
    passed = emit(relax.op.ones((), "bool")) if messages else None

    def body(taken: Subroutine) -> relax.Expr:
        call = taken.call(emit, operands)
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


@RULES.rule(selection.dynamic_iota)
def dynamic_iota(emit: Emitter, count: relax.Expr, *, size: SymDim) -> relax.Expr:
    count = relax.op.maximum(count, relax.const(0, "int64"))
    shape = relax.op.call_pure_packed(
        "vm.builtin.tensor_to_shape", relax.op.reshape(count, [1]), ty_args=relax.ShapeType(ndim=1)
    )
    emit.builder.match_cast(emit(shape), relax.ShapeType(emit.shape([size])))
    return emit.compute(lambda index: scalar.opaque(index[0]))


@RULES.rule(selection.assert_size)
def assert_size(emit: Emitter, *, condition: Condition) -> tuple[()]:
    """Raises at once, unlike `check`: the kernels that follow rely on it to stay within memory."""
    place = f"\n  {emit.subject.place}" if emit.subject.origins else ""
    assert_condition(emit, condition, dims.failure_message(condition) + place)
    return ()


def enforce_guards(emit: Emitter) -> None:
    """Assert that the sizes are ones for which the graph is right."""
    for guard, place in emit.graph.shapes.guards.items():
        assert_condition(emit, guard, f"the trace holds only when {guard}\n  {place}".strip())


def assert_condition(emit: Emitter, condition: Condition, message: str) -> None:
    holds = _RELATIONS[condition.relation](emit.dim(condition.left), emit.dim(condition.right))
    raise_unless(emit.builder, [message], [holds])


def raise_unless(
    builder: relax.BlockBuilder, messages: Sequence[str], flags: Sequence[relax.Expr]
) -> None:
    """Add assertions to the function being built, which makes it impure."""
    for message, flag in zip(messages, flags, strict=True):
        builder._func._is_pure = False
        text = message.replace("{", "{{").replace("}", "}}")
        builder.emit(relax.op.assert_op(flag, format=text), "_")
