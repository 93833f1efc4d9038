"""Records one call of a model, with either frontend's recorder."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import attrs

from crossfx.errors import CrossfxWarning
from crossfx.frontends.common.fingerprint import fingerprint
from crossfx.frontends.common.inputs import Inputs, is_number
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.model_index import ModelIndex, join
from crossfx.frontends.common.patching import Function, Router
from crossfx.frontends.common.randomness import refuse_draws
from crossfx.frontends.common.reachability import variables
from crossfx.frontends.common.replay import Canonicalizer
from crossfx.frontends.common.state import Snapshot
from crossfx.frontends.common.writer import Writer
from crossfx.ir import nest
from crossfx.ir.interception import Interception
from crossfx.ir.nest import Arguments, Nest
from crossfx.ir.node import Node

Parameters = Sequence[inspect.Parameter]


class Recording(Protocol):
    """What each frontend's recorder offers.

    `reads_sizes` says whether a size may have gone into the graph as a plain number.
    `canonicalizer` sets up one replay of the graph, and does not keep the recorder alive.
    """

    @property
    def model(self) -> ModelIndex: ...

    place: TraceLocation
    writer: Writer
    router: Router[Any]
    reads_sizes: bool
    canonicalizer: Callable[[Inputs], Canonicalizer]

    def recording(self) -> contextlib.AbstractContextManager[object]:
        """A block in which the framework's calls become nodes."""

    def declare(self, inputs: Inputs) -> dict[str, Nest]:
        """Each argument as a nest of fake tensors."""

    def bind(self, value: Nest, node: Node) -> object:
        """`value` as the model gets it, with each part known as coming from `node`.

        In a trace without inputs `value` is None.
        """

    def node_of(self, value: object) -> Node | None:
        """The node of a traced tensor."""

    def is_same_tensor(self, one: object, other: object) -> bool:
        """Whether two traced values would be one object in eager, as `x` and ``x.to(x.dtype)``."""

    def as_result(self, value: object) -> Nest:
        """What the model returned, in terms of nodes."""


@attrs.frozen
class RecordedCall:
    """The nodes of one call."""

    nodes: list[Node]
    result: Nest
    fingerprint: list[object]

    @property
    def inherited(self) -> set[Node]:
        """The nodes of earlier calls that this one uses."""
        used = nest.leaves([self.result, *(node.arguments for node in self.nodes)], Node)
        return set(used).difference(self.nodes)


def record_call(recorder: Recording, inputs: Inputs | Parameters) -> RecordedCall:
    """Without inputs, each of the given parameters becomes a placeholder."""
    model, writer, start = recorder.model, recorder.writer, recorder.writer.position
    add = functools.partial(writer.add, "placeholder")
    if isinstance(inputs, Inputs):
        fakes = recorder.declare(inputs)
        nodes = {name: add(name, spec=inputs.specs[name]) for name in fakes}
        values = {name: recorder.bind(fakes[name], node) for name, node in nodes.items()}
        args, kwargs = inputs.as_call(values)
    else:
        values = {
            p.name: recorder.bind(None, add(p.name, (p.default,) if is_number(p) else ()))
            for p in inputs
        }
        args = tuple(values[p.name] for p in inputs if p.kind is not p.KEYWORD_ONLY)
        kwargs = {p.name: values[p.name] for p in inputs if p.kind is p.KEYWORD_ONLY}
    arguments = Snapshot((model.tensor_type, model.layer_type))
    arguments.include("", values)
    try:
        result = recorder.as_result(model.subject(*args, **kwargs))
    finally:
        changes = arguments.restore()
    refuse_draws(changes)
    for name in dict.fromkeys(change.path.partition(".")[0] for change in changes):
        warnings.warn(
            f"the model changes what its argument {name} holds, and the graph does not. "
            "If the caller needs that, return it.",
            CrossfxWarning,
            stacklevel=2,
        )
    writer.end_call()
    used = writer.needed_since(start, result)
    found = [*fingerprint(used, model.data_of, result), writer.regions_over(used)]
    return RecordedCall(used, result, found)


def include_objects(model: ModelIndex, interception: Interception) -> None:
    """Show the rules the callable objects that the model's layers and functions hold."""
    if interception.rules:
        held = [
            (join(path, name), x) for path, layer in model.layers for name, x in vars(layer).items()
        ]
        interception.include_objects([*held, *(x for f in model.functions for x in variables(f))])


def locate_layer(
    model: ModelIndex, interception: Interception, place: TraceLocation, layer: object
) -> tuple[str | None, bool]:
    """The path of a layer that is being called, and whether it is intercepted.

    A layer that the model does not hold gets a path, unless it is no more than a function.
    """
    path = model.path_of(layer)
    if path is None and (model.has_weights(layer) or interception.matches_layer(layer, "")):
        path = model.add(type(layer).__name__.lower(), layer)
    if not path or not interception.matches_layer(layer, path):
        return path, False
    # A converter, and the rebuilt module, would see the layer as it was.
    if names := [name for name in model.changed_attributes(layer) if "hook" not in name]:
        place.refuse(
            f"the model sets {', '.join(names)} on the intercepted layer {path} as it runs",
            "Pass that as an argument, or intercept the layer that sets it.",
        )
    return path, True


def is_leaf(
    model: ModelIndex, rules: Interception, top: object, is_plain: Callable[[Any, str], bool]
) -> bool:
    """Whether a layer stays one node: all in it are plain built-in layers, and not intercepted.

    Nor may the model have just changed it, since a node would call it as it was.
    """
    path = model.path_of(top)
    if not path:
        return False
    layers = model.walk(top, path)
    is_whole = all(is_plain(x, inner) and not rules.matches_layer(x, inner) for inner, x in layers)
    return is_whole and not model.changed_attributes(top)


def rule_for_call(
    interception: Interception, plain: Function, args: Arguments
) -> tuple[Function | None, int]:
    """The rule that a call of a Python function matches, and how many of `args` it has bound."""
    if target := interception.object_call(plain, args):
        return target, 1
    for rule in filter(interception.rules.__contains__, interception.functions):
        is_bound = getattr(rule, "__func__", None) is plain
        if rule is plain or (is_bound and args and args[0] is getattr(rule, "__self__", None)):
            interception.matches_function(rule)
            return rule, int(is_bound)
    return None, 0
