"""`trace`, and what it returns."""

from __future__ import annotations

import base64
import contextlib
import copy
import functools
import itertools
import os
import pickle
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from crossfx.api.inputs import as_call, bind_inputs, is_example
from crossfx.api.variations import try_variations_on_demand
from crossfx.errors import CrossfxError, CrossfxWarning, InputError
from crossfx.frontends.common.protocol import Capture
from crossfx.ir import dims, drawing, nest
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.dims import Dim, ShapeEnv
from crossfx.ir.graph import Graph
from crossfx.ir.interception import Interception
from crossfx.ir.passes.flops import count_flops
from crossfx.ir.tables import Flops, total_flops
from crossfx.ir.written.code import write_code
from crossfx.runtime import frameworks
from crossfx.runtime.collector import without_full_collections
from crossfx.storage.graph_file import save_graph

# In lines of DOT. Graphviz can take minutes over a large graph that has no modules to fold.
_LONGEST_NOTEBOOK_PICTURE = 1000


class Traced:
    """A traced model. Made by `trace`, or by `load`, which gives only the canonical graph."""

    def __init__(self, source: Capture | CanonicalGraph) -> None:
        self._source = source
        self._canonical: tuple[int, CanonicalGraph] | None = None
        # What `trace` was given as model and rules, and the graph's version before any edit.
        self._origin: tuple[object, object, int] | None = None
        _attach_replay(source)

    @property
    def graph(self) -> Graph:
        """The graph as written, to read and edit. For a loaded file, the canonical graph."""
        return self._source.graph if isinstance(self._source, Capture) else self._source

    @property
    def canonical(self) -> CanonicalGraph:
        """The framework-neutral form of `graph` as it now stands."""
        if self._canonical is None or self._canonical[0] != self.graph.version:
            return canonicalize(self)
        return self._canonical[1]

    @property
    def code(self) -> str:
        """`graph` as it now stands, as the source of a ``forward`` method."""
        capture = written_capture(self, ".code")
        self.graph.lint()
        return write_code(self.graph, capture.framework.dialect).source

    def module(self) -> Any:
        """An ``fx.GraphModule`` or ``paddle.nn.Layer`` that runs `graph` as it now stands.

        It shares the model's weights, and trains. Replacing a layer in it leaves the model alone.
        """
        capture = written_capture(self, "module()")
        self.graph.lint()
        return capture.module()

    def get_submodule(self, path: str) -> Any:
        """The layer at a dotted path: one that `add_submodule` added, or else the model's own."""
        layer = written_capture(self, "get_submodule()").graph.namespace.find(path)
        if not _is_layer(layer):
            raise _NoSuchLayerError(
                f"there is no layer at {path!r}. Give a path from the table's module_path column."
            )
        return layer

    def add_submodule(self, path: str, layer: object) -> bool:
        """Give a layer a path, for ``graph.call_module``. The model is not changed.

        A path that is taken now leads to `layer`, so the nodes that name it call that instead.
        """
        capture = written_capture(self, "add_submodule()")
        if not isinstance(path, str) or not all(path.split(".")):
            raise InputError(f"{path!r} is not a path. Give a name such as 'head' or 'body.extra'.")
        if not _is_layer(layer) or frameworks.of_model(layer).name != capture.framework.name:
            raise InputError(
                f"cannot add a {type(layer).__name__} to a {capture.framework.name.title()} trace. "
                "Pass a module or layer of that framework."
            )
        for node in self.graph.walk():
            if node.op == "call_module" and path.startswith(f"{node.target}."):
                raise InputError(
                    f"{path} lies inside {node.target}, which the graph calls as a whole. "
                    f"Change a copy of that layer, and add the copy as {node.target!r}."
                )
        capture.add(path, layer)
        return True

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the canonical graph and its weights to one file, for `load`."""
        save_graph(canonicalize(self), path)

    def __copy__(self) -> Traced:
        return _restored(vars(self))

    def __deepcopy__(self, memo: dict[int, object]) -> Traced:
        """With a graph of its own to edit, and a copy of the model."""
        with _explaining_copy("copy"):
            return _restored(copy.deepcopy(self._state(), memo))

    def __reduce__(self) -> tuple[object, ...]:
        with _explaining_copy("pickle"):
            return _unpickled, (pickle.dumps(self._state()),)

    def _state(self) -> dict[str, object]:
        return {**vars(self), "_canonical": None}

    def _repr_html_(self) -> str:
        """For notebooks: the picture, where Graphviz is installed, above the table."""
        table, dot = self.graph._repr_html_(), self.graph.to_dot()
        if dot.count("\n") > _LONGEST_NOTEBOOK_PICTURE:
            return table
        try:
            picture = base64.b64encode(drawing.render(dot, "svg")).decode()
        except CrossfxError:
            return table
        image = f'<img alt="the graph" src="data:image/svg+xml;base64,{picture}">'
        return f"{image}<details><summary>{len(self.graph.nodes)} nodes</summary>{table}</details>"

    def __repr__(self) -> str:
        return f"<Traced: {len(self.graph.nodes)} nodes>"


def _restored(state: dict[str, object]) -> Traced:
    traced = Traced.__new__(Traced)
    vars(traced).update(state)
    return traced


def _unpickled(state: bytes) -> Traced:
    return _restored(pickle.loads(state))


@contextlib.contextmanager
def _explaining_copy(verb: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The model's own objects decide how they are copied.
        raise InputError(
            f"cannot {verb} this trace: {error}. Use its .save(path), or {verb} its .module()."
        ) from error


class _NoSuchLayerError(InputError, AttributeError):
    """Also what torch.fx raises."""


def _is_layer(value: object) -> bool:
    return (
        hasattr(value, "state_dict") and hasattr(value, "forward") and not isinstance(value, type)
    )


def _attach_replay(source: Capture | CanonicalGraph) -> None:
    """Lets a graph work out its flops, and its specs after an edit."""
    if isinstance(source, CanonicalGraph):
        source.namespace.replay = functools.partial(count_flops, source)
    elif source.inputs is not None:
        source.graph.namespace.replay = functools.partial(_written_flops, source)
        source.graph.namespace.specs_version = source.graph.version


def _written_flops(capture: Capture) -> Flops:
    capture.graph.lint()
    counts: dict[str, list[Dim | None]] = {}
    for node, count in count_flops(capture.annotate()).items():
        if node.origins:
            counts.setdefault(node.origins[0].node, []).append(count)
    totals = {node: total_flops(counts.get(node.name, ())) for node in capture.graph.walk()}
    return {node: total if is_whole else None for node, (total, is_whole) in totals.items()}


def check_traced(traced: object, purpose: str) -> None:
    if not isinstance(traced, Traced):
        raise InputError(
            f"{purpose} got a {type(traced).__name__}. Pass it crossfx.trace(model, inputs)."
        )


def written_capture(traced: Traced, purpose: str) -> Capture:
    """The frontend's side of a trace, for what a loaded graph cannot do."""
    check_traced(traced, purpose)
    if not isinstance(traced._source, Capture):
        raise InputError(
            f"a loaded graph has no framework code, which {purpose} needs. "
            "Compile it, or trace the model."
        )
    return traced._source


def capture_of(traced: Traced) -> Capture | None:
    """The frontend's side of a trace, and None for a loaded one."""
    return traced._source if isinstance(traced._source, Capture) else None


def canonicalize(traced: Traced) -> CanonicalGraph:
    """Like `Traced.canonical`, but made anew, since the model may since have other parameters."""
    capture = traced._source
    if not isinstance(capture, Capture):
        return capture
    capture.graph.lint()
    with without_full_collections():
        graph = capture.canonicalize()
    _attach_replay(graph)
    traced._canonical = (capture.graph.version, graph)
    return graph


def trace(
    model: object,
    inputs: object = None,
    *,
    intercept: object = (),
    dynamic: Mapping[int | str, Mapping[Any, Any]] | None = None,
) -> Traced:
    """Record what a Torch or Paddle model does, without running a kernel or changing the model.

    Args:
        model: A ``torch.nn.Module``, ``fx.GraphModule``, ``ExportedProgram``, ``paddle.nn.Layer``,
            or a function of either framework's tensors. Or a `Traced`, to trace its model anew.
        inputs: One value, a tuple (positional) or a dict (keywords) of tensors, NumPy arrays,
            TensorSpecs, containers and constants. Without it the graph has no specs.
        intercept: Layer classes, class names, module-path globs, functions or `where` rules. A
            match stays one opaque node.
        dynamic: ``{input position or name: {axis: "name"}}``, for the sizes that vary.
    """
    if isinstance(model, Traced):
        model, intercept = _model_behind(model, intercept)
    interception = Interception(intercept)
    call = None if inputs is None else as_call(inputs)
    framework = frameworks.of_model(model, nest.leaves(nest.pack(call, is_example)))
    call = call or framework.example_call(model)
    if call is None and dynamic:
        raise InputError("dynamic= names axes of the inputs. Pass inputs as well.")

    bound = call and bind_inputs(framework.signature(model), call, dynamic)
    with without_full_collections():
        capture = framework.capture(model, bound, interception)
    traced = Traced(capture)
    traced._origin = (model, interception.rules, traced.graph.version)
    try_variations_on_demand(capture)
    interception.warn_about_unused_rules()
    if dynamic and capture.inputs:
        _warn_about_pinned_sizes(capture.inputs.shapes)
    return traced


def _warn_about_pinned_sizes(shapes: ShapeEnv) -> None:
    """An equation that no larger size meets has undone what `dynamic` asked for."""
    for guard, place in shapes.guards.items():
        sizes = {name: shapes.examples[name] for name in sorted(dims.symbols_of(guard))}
        scaled = ({name: size * factor for name, size in sizes.items()} for factor in (2, 3))
        far = 2 * max(sizes.values(), default=0) + 1
        shifted = ({n: size + by for n, size in sizes.items()} for by in range(far, far + 512))
        if guard.relation == "==" and not any(map(guard.holds, itertools.chain(scaled, shifted))):
            warnings.warn(
                f"{' and '.join(sizes)} cannot vary: the trace holds only when {guard}.\n"
                f"  {place}\nAvoid a Python loop or list of that length there, or leave the axis "
                "out of dynamic=.",
                CrossfxWarning,
                stacklevel=3,
            )


def _model_behind(traced: Traced, intercept: object) -> tuple[object, object]:
    written_capture(traced, "trace()")
    if traced._origin is None or traced._origin[2] != traced.graph.version:
        raise InputError("the graph has been edited since it was traced. Trace its .module().")
    return traced._origin[0], intercept or traced._origin[1]
