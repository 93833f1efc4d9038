"""The parameters of a written graph, as those of a Python function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from inspect import Parameter, Signature

from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.graph import Graph, Namespace
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import tensor_specs
from crossfx.ir.written.expressions import LITERALS


def defaults_of(graph: Graph) -> dict[Node, object]:
    """The last parameters, as far as each has a default or was traced as a constant."""
    defaults: dict[Node, object] = {}
    has_specs = graph.output_node.spec is not None
    for node in reversed(graph.placeholders):
        is_constant = has_specs and not node.users and not tensor_specs(node.spec)
        if not node.args and not (is_constant and type(node.spec) in LITERALS):
            break
        defaults[node] = node.args[0] if node.args else node.spec
    return defaults


def signature_of(placeholders: Sequence[Node], defaults: Mapping[Node, object]) -> Signature:
    names, kind = Namespace({"self"}), Parameter.POSITIONAL_OR_KEYWORD
    return Signature(
        [
            Parameter(
                names.claim(target_of(node, str)), kind, default=defaults.get(node, Parameter.empty)
            )
            for node in placeholders
        ]
    )


def bind_call(signature: Signature, args: nest.Arguments, kwargs: nest.Keywords) -> list[object]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"{error}. Pass {signature}, as traced.") from None
    bound.apply_defaults()
    return list(bound.args)
