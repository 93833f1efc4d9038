"""The two ways to support an ATen op. Both are looked up as "add.Tensor" and then as "add".

An op of another namespace is named in full, as "torchvision::nms".

A rule takes and returns canonical Values. Its parameters are named as the op's schema names them,
and it may also ask for `result_dtype`, the dtype that Torch gives the first result. It may return
None for a result that it does not compute. A rule for a view may only pick and rearrange elements.

A decomposition is written in Torch and takes the schema's arguments in order. It may return
NotImplemented to leave the call to a rule. Ops with neither fall back on Torch's decompositions,
and in-place and ``out=`` variants use their functional op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from crossfx.frontends.common.rules import Function, Rule, RuleTable
from crossfx.frontends.torch.internals import OpOverload
from crossfx.ir.canonical.op import family_of

Entry = TypeVar("Entry")

_PLACEMENT = ("device", "layout", "memory_format", "non_blocking", "pin_memory")
# Ops that differ only in what they call an operand share a rule.
_SYNONYMS = {"A": "self", "mat2": "other", "vec": "other", "tensor": "other", "shape": "size"}
_SYNONYMS |= {"batch1": "mat1", "batch2": "mat2", "group": "num_groups"}

RULES: RuleTable[str] = RuleTable(_PLACEMENT, _SYNONYMS)
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}

rule = RULES.rule


def decomposition(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names:
            if DECOMPOSITIONS.setdefault(name, function) is not function:
                raise ValueError(f"{name} has two decompositions")
        return function

    return register


def with_more_results(function: Callable[..., object], count: int) -> Callable[..., object]:
    """The rule of a twin op that also returns `count` results for the backward pass."""
    return functools.wraps(function)(lambda **arguments: (function(**arguments), *[None] * count))


@functools.cache
def rule_for(op: OpOverload) -> Rule | None:
    return _look_up(RULES, op)


@functools.cache
def decomposition_for(op: OpOverload) -> Callable[..., Any] | None:
    return _look_up(DECOMPOSITIONS, op)


def _look_up(table: Mapping[str, Entry], op: OpOverload) -> Entry | None:
    prefix = "" if op.namespace == "aten" else f"{op.namespace}::"
    is_out = any(argument.is_out for argument in op._schema.arguments)
    shared = None if is_out else table.get(prefix + op.overloadpacket.__name__)
    return table.get(prefix + op.__name__, shared)


def supported_ops() -> dict[str, str]:
    found = {name: rule.family for name, rule in RULES.items()}
    found |= {name: family_of(function) for name, function in DECOMPOSITIONS.items()}
    return {
        f"torchvision.{name.partition('::')[2]}" if "::" in name else f"aten.{name}": family
        for name, family in sorted(found.items())
    }
