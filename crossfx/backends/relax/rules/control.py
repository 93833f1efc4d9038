"""Branches on data, and raising from compiled code."""

from collections.abc import Callable, Sequence

import attrs
from tvm import relax

from crossfx.backends.relax.emitter import Emitter
from crossfx.ir.canonical import CanonicalGraph

Run = Callable[[CanonicalGraph, Sequence[relax.Expr]], list[relax.Expr]]


@attrs.frozen
class _Arm:
    block: relax.BindingBlock
    results: list[relax.Var]
    checks: list[tuple[str, relax.Var]]


def branch(
    emit: Emitter,
    run: Run,
    predicate: relax.Expr,
    *operands: relax.Expr,
    then: CanonicalGraph,
    otherwise: CanonicalGraph,
) -> tuple[relax.Var, ...]:
    """An If. The verdicts of the checks in its arms leave it as further results."""
    node, subject, builder = emit.node, emit.subject, emit.builder

    def lower_arm(graph: CanonicalGraph) -> _Arm:
        earlier = len(emit.checks)
        builder._begin_binding_block()
        values = run(graph, operands)
        emit.begin(node, subject)
        results = list(map(emit.conform, values, node.spec))
        checks, emit.checks[earlier:] = emit.checks[earlier:], []
        return _Arm(builder._end_block(), results, checks)

    arms = lower_arm(then), lower_arm(otherwise)
    messages = [message for arm in arms for message, _ in arm.checks]
    passed = emit(relax.op.ones((), "bool")) if messages else None

    def body(taken: _Arm) -> relax.SeqExpr:
        flags = [flag if arm is taken else passed for arm in arms for _, flag in arm.checks]
        return relax.SeqExpr([taken.block], relax.Tuple([*taken.results, *flags]))

    chosen = emit(relax.If(predicate, *map(body, arms)))
    count = len(node.spec)
    items = [emit(relax.TupleGetItem(chosen, index)) for index in range(count + len(messages))]
    emit.checks.extend(zip(messages, items[count:], strict=True))
    return tuple(map(emit.conform, items, node.spec))


def raise_unless(
    builder: relax.BlockBuilder, messages: Sequence[str], flags: Sequence[relax.Var]
) -> None:
    """End the function being built with assertions, which makes it impure."""
    builder._func._is_pure = False
    for message, flag in zip(messages, flags, strict=True):
        text = message.replace("{", "{{").replace("}", "}}")
        builder.emit(relax.op.assert_op(flag, format=text), "_")
