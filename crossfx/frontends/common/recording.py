"""Records one call of a model, with either frontend's recorder."""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import attrs

from crossfx.errors import CrossfxWarning
from crossfx.frontends.common.fingerprint import fingerprint
from crossfx.frontends.common.inputs import Inputs, is_number
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.model_index import ModelIndex, join
from crossfx.frontends.common.opaque.checks import ResultChecks
from crossfx.frontends.common.patching import Router
from crossfx.frontends.common.randomness import refuse_draws
from crossfx.frontends.common.reachability import variables
from crossfx.frontends.common.state import Snapshot
from crossfx.frontends.common.writer import Writer
from crossfx.ir import nest
from crossfx.ir.interception import Interception
from crossfx.ir.nest import Arguments, Nest
from crossfx.ir.node import Node

Parameters = Sequence[inspect.Parameter]


class Recording(abc.ABC):
    """The policy of a recorder. A frontend's subclass sees the calls, and runs them without data.

    `reads_sizes` says whether a size may have gone into the graph as a plain number.
    """

    router: ClassVar[Router[Any]]

    def __init__(
        self,
        model: ModelIndex,
        place: TraceLocation,
        interception: Interception,
        grad_mode: bool = True,
    ) -> None:
        self.model, self.place, self.interception = model, place, interception
        self.writer = Writer(model, place, grad_mode)
        self.checks = ResultChecks(self.writer)
        self.reads_sizes = False
        if interception.rules:
            held = [(join(p, n), x) for p, layer in model.layers for n, x in vars(layer).items()]
            interception.include_objects(itertools.chain(held, *map(variables, model.functions)))

    @abc.abstractmethod
    def recording(self) -> contextlib.AbstractContextManager[object]:
        """A block in which the framework's calls become nodes."""

    @abc.abstractmethod
    def declare(self, inputs: Inputs) -> dict[str, Nest]:
        """Each argument as a nest of fake tensors."""

    @abc.abstractmethod
    def bind(self, value: Nest, node: Node) -> object:
        """`value` as the model gets it, with each part known as coming from `node`.

        In a trace without inputs `value` is None.
        """

    @abc.abstractmethod
    def node_of(self, value: object) -> Node | None:
        """The node of a traced tensor."""

    @abc.abstractmethod
    def is_same_tensor(self, one: object, other: object) -> bool:
        """Whether two traced values would be one object in eager, as `x` and ``x.to(x.dtype)``."""

    @abc.abstractmethod
    def as_argument(self, value: object) -> Nest:
        """`value` with a node for all in it that is traced, and copies of what may change."""

    def locate_layer(self, layer: object) -> tuple[str | None, bool]:
        """The path of a layer that is being called, and whether it is intercepted.

        A layer that the model does not hold gets a path, unless it is no more than a function.
        """
        model, matches = self.model, self.interception.matches_layer
        path = model.path_of(layer)
        if path is None and (model.has_weights(layer) or matches(layer, "")):
            path = model.add(type(layer).__name__.lower(), layer)
        if not path or not matches(layer, path):
            return path, False
        # A converter, and the rebuilt module, would see the layer as it was.
        if names := [name for name in model.changed_attributes(layer) if "hook" not in name]:
            self.place.refuse(
                f"the model sets {', '.join(names)} on the intercepted layer {path} as it runs",
                "Pass that as an argument, or intercept the layer that sets it.",
            )
        return path, True

    def is_leaf(self, top: object, path: str, is_plain: Callable[[object, str], bool]) -> bool:
        """Whether a layer stays one node: all in it are plain built-in layers, and not intercepted.

        Nor may the model have just changed it, since a node would call it as it was.
        """
        layers, matches = self.model.walk(top, path), self.interception.matches_layer
        is_whole = all(is_plain(x, inner) and not matches(x, inner) for inner, x in layers)
        return is_whole and not self.model.changed_attributes(top)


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
        returned = model.subject(*args, **kwargs)
        recorder.checks.end_call()
        result = recorder.as_argument(returned)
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


def reads_shape(target: object, args: Arguments) -> bool:
    return target is getattr and args[1] == "shape"
