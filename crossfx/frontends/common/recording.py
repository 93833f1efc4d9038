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
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.common.no_inputs import is_number
from crossfx.frontends.common.patching import Router
from crossfx.frontends.common.randomness import refuse_draws
from crossfx.frontends.common.replay import Canonicalizer
from crossfx.frontends.common.state import Snapshot
from crossfx.frontends.common.writer import Writer
from crossfx.ir import nest
from crossfx.ir.nest import Nest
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
