"""One side of a comparison: a model, a trace or a compiled model, bound to the inputs."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from crossfx.api.compiling import Compiled, recipe_of
from crossfx.api.tracing import Traced, capture_of, trace
from crossfx.comparison.graph.run import as_traced
from crossfx.comparison.graph.slots import Slot, WeightSet
from crossfx.comparison.models.example import Example, lacks_shapes
from crossfx.comparison.models.picking import with_picked_result
from crossfx.errors import CrossfxError, InputError, TraceError
from crossfx.frontends.common.protocol import Capture, Framework
from crossfx.frontends.common.training import Stored
from crossfx.ir import dtypes, nest
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, Role, Weight
from crossfx.ir.canonical.rewrite import specialise
from crossfx.ir.interception import UnusedRuleWarning
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.runtime import frameworks
from crossfx.runtime.agreement import as_arrays
from crossfx.runtime.interface import Interface

OutputsFunction = Callable[[Nest], object]


class BoundModel:
    """A model, a trace or a compiled model, with its graph at the sizes of the example.

    `order` gives, for each input of `graph`, its place among the example's arrays. A loaded graph
    has no `capture`, and so no tensors to lend weights to.
    """

    def __init__(
        self,
        model: object,
        example: Example,
        role: str,
        intercept: object = (),
        outputs: OutputsFunction | None = None,
    ) -> None:
        self.example, self.role, self._outputs = example, role, outputs
        self.given = model.module() if isinstance(model, Traced) and lacks_shapes(model) else model
        recipe = recipe_of(model) if isinstance(model, Compiled) else None
        with self.blaming("cannot be compared", CrossfxError):
            self.traced = recipe.traced if recipe else self._trace(self.given, intercept)
            graph = recipe.graph if recipe else self.traced.canonical
            arrays, sizes = Interface.of(graph).match(*example.arguments(lambda array: array))
        places = {id(array): place for place, array in enumerate(example.arrays)}
        self.order = [places[id(array)] for array in arrays]
        self.graph: CanonicalGraph = specialise(graph, sizes) if sizes else graph
        self.capture = capture_of(self.traced)
        if outputs is not None:
            self.graph = with_picked_result(
                self.graph, lambda x: as_arrays(self.picked(nest.unpack(x)))
            )
        self.weights = dict(self.graph.weights)
        self._hidden: dict[str, Any] = {}

    @functools.cached_property
    def has_data(self) -> bool:
        return all(weight.load for weight in self.weights.values())

    @functools.cached_property
    def module(self) -> Any:
        """What runs eagerly: the model itself, or a trace as it now stands."""
        if isinstance(self.given, Traced | Compiled) or self.live.example_call(self.given):
            return self.written.eager()
        return self.given

    def picked(self, result: Nest) -> Nest:
        """What is compared of this model's result."""
        return self.picked_by(self._outputs, result)

    def picked_by(self, outputs: OutputsFunction | None, result: Nest) -> Nest:
        """The user's function gets the framework's tensors, wherever there is a framework."""
        if outputs is None:
            return result
        packed = nest.pack(result, frameworks.is_tensor)
        if self.capture and nest.leaves(packed, np.ndarray):
            result = nest.unpack(nest.map_leaves(self.as_tensor, packed, np.ndarray))
        try:
            return outputs(result)
        except Exception as error:
            raise InputError(
                f"the outputs function failed on the {self.role} model's result, a "
                f"{type(result).__name__}: {type(error).__name__}: {error}\n"
                "If the two results have different forms, pass a function for each."
            ) from error

    def tensor(self, name: str) -> Any:
        """The live tensor behind a weight."""
        return self._hidden[name] if name in self._hidden else self.written.fetch(name)

    def unsaved_buffers(self) -> set[str]:
        """Those that no checkpoint holds, and that are therefore part of the code."""
        if self.capture is None:
            return set()
        saved = {id(entry.tensor) for entry in self._state_of(self.module).values()}
        tensors = {name: x.role for name, x in self.weights.items() if x.role != "constant"}
        unsaved = {name for name in tensors if id(self.tensor(name)) not in saved}
        # A function, or a program that was loaded, has no checkpoint to go by.
        return set() if not saved or "parameter" in map(tensors.get, unsaved) else unsaved

    def unused_parameters(self) -> list[str]:
        if self.capture is None:
            return []
        names = [name for name, weight in self.weights.items() if weight.role != "constant"]
        used = {id(self.tensor(name)) for name in names}
        state = self._state_of(self.module)
        return [name for name, x in state.items() if x.is_parameter and id(x.tensor) not in used]

    def slots_inside(self, node: Node) -> dict[str, Slot]:
        """The weights of an intercepted layer, which join `weights`."""
        slots = {}
        for key, entry in self._state_of(target_of(node, Opaque).subject).items():
            name, spec = f"{node.module_path}.{key}".lstrip("."), self.live.spec_of(entry.tensor)
            if spec.dtype in dtypes.FLOATS:
                load = (
                    functools.partial(self.live.to_numpy, entry.tensor) if self.has_data else None
                )
                role: Role = "parameter" if entry.is_parameter else "buffer"
                trainable = self.live.training.is_tracked(entry.tensor)
                self._hidden[name] = entry.tensor
                self.weights[name] = Weight(name, spec, role, load, trainable)
                slots[key] = Slot(Node(node.graph, name, "get_attr", name, spec), entry.transposed)
        return slots

    def _state_of(self, layer: object) -> dict[str, Stored]:
        return self.live.training.state(layer) if self.capture else {}

    def call_opaque(
        self, node: Node, args: Arguments, kwargs: Keywords, weights: WeightSet
    ) -> Nest:
        """Run an intercepted layer in its framework, on arrays. None if there is none to run."""
        if self.capture is None or target_of(node, Opaque).subject is None or not self.has_data:
            return None
        arrays, nodes = nest.leaves((args, kwargs), np.ndarray), nest.leaves(node.arguments, Node)
        tensors = map(self.as_tensor, map(as_traced, arrays, nodes))
        args, kwargs = nest.unpack(nest.fill((args, kwargs), tensors, np.ndarray))
        own = [name for name in self._hidden if name.startswith(node.module_path)]
        inside = {name: weights.staged[name] for name in own if name in weights.staged}
        with self.holding(inside), self.blaming(f"failed {node.place}"):
            result = as_arrays(self.live.runnable(target_of(node, Opaque).subject)(*args, **kwargs))
            return nest.map_leaves(np.array, result, np.ndarray)

    @property
    def written(self) -> Capture:
        """The frontend's side of the trace, for what cannot be done without one."""
        if self.capture is None:
            raise InputError(f"the {self.role} model is a loaded graph. Pass the model itself.")
        return self.capture

    @property
    def live(self) -> Framework:
        return self.written.framework

    def as_tensor(self, array: np.ndarray) -> Any:
        """A copy, since models may write to their inputs."""
        return self.live.from_numpy(np.array(array, order="C"))

    def assign(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Overwrite weights, all or none. Returns what they held."""
        previous = {name: np.array(self.weights[name].array()) for name in arrays}
        # The new values may be views of these very weights, if the models share layers.
        fresh = {name: np.array(array, order="C") for name, array in arrays.items()}
        try:
            self._write(fresh)
        except BaseException:
            self._write(previous)
            raise
        return previous

    @contextlib.contextmanager
    def holding(self, arrays: Mapping[str, np.ndarray]) -> Iterator[None]:
        """Lend the model other weights for a block."""
        previous = self.assign(arrays)
        try:
            yield
        finally:
            self._write(previous)

    def _write(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            dtype = dtypes.to_numpy(self.weights[name].spec.dtype)
            self.live.assign(self.tensor(name), np.asarray(array, dtype, order="C"))

    def _trace(self, model: object, intercept: object) -> Traced:
        if isinstance(model, Traced):
            return model
        args, kwargs = self.example.arguments(np.array)
        with warnings.catch_warnings():
            # A rule may well name the layers of only one of the two models.
            warnings.simplefilter("ignore", UnusedRuleWarning)
            return trace(model, kwargs or args, intercept=intercept)

    @contextlib.contextmanager
    def blaming(self, what: str, expected: type[Exception] = Exception) -> Iterator[None]:
        """Errors say which of the two models they are about."""
        try:
            yield
        except InputError as error:
            raise InputError(f"the {self.role} model {what}: {error}") from error
        except CrossfxError as error:
            raise TraceError(f"the {self.role} model {what}: {error}") from error
        except expected as error:
            raise InputError(
                f"the {self.role} model {what}: {type(error).__name__}: {error}\n"
                "Pass inputs that both models accept."
            ) from error
