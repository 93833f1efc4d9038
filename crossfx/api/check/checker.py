"""Runs a compiled model and its original on the same call, and judges the two outcomes."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Sequence

import attrs
import numpy as np

from crossfx.api.check import locating, rounding
from crossfx.api.check.sizes import other_sizes, resized
from crossfx.api.eager import ArrayCall, example_of, outcome, run_eagerly, to_tensor
from crossfx.api.recipe import Recipe
from crossfx.api.tracing import capture_of
from crossfx.errors import CrossfxError, CrossfxWarning, InputError, describe_place
from crossfx.frontends.common.protocol import Capture
from crossfx.ir import nest
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque
from crossfx.ir.canonical.rewrite import exposing
from crossfx.ir.convention import label
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec
from crossfx.runtime import agreement, frameworks
from crossfx.runtime.interface import Interface, Run

_FAULTS_SHOWN = 3

Path = tuple[object, ...]
Leaves = dict[Path, Nest]


class EagerError(InputError):
    """The model itself fails on a call, which leaves nothing to check against."""


@attrs.frozen
class CheckResult:
    """`difference` says what differs from `oracle` and where. It is None if only rounding does."""

    oracle: str
    difference: str | None
    largest_error: float = 0.0
    is_all_zeros: bool = False


@attrs.frozen
class Checker:
    """Checks the code `run`, which was built by `recipe`.

    The oracle is the model in its own framework or, for a loaded graph, the NumPy reference.
    """

    recipe: Recipe
    interface: Interface
    run: Run

    @property
    def _capture(self) -> Capture | None:
        return capture_of(self.recipe.traced)

    def warn_if_wrong(self) -> None:
        """Check the example, if it had real values, and then a call of other sizes."""
        inputs = self._capture.inputs if self._capture else None
        example = example_of(inputs) if inputs else None
        if inputs is None or example is None:
            return
        contract, calls = self.interface.contract, {"on the example": example}
        sizes = other_sizes(contract, inputs.shapes.examples)
        if sizes != inputs.shapes.examples:
            where = ", ".join(f"{name} is {size}" for name, size in sizes.items())
            calls[f"where {where}"] = resized(example, contract, sizes)
        for where, call in calls.items():
            try:
                difference = self.check(call).difference
            except InputError:
                # Eager may lack a kernel for the dtype, or a layer may exist only as its converter.
                # The compiled model may refuse a call, which is no silent fault.
                continue
            except CrossfxError as error:
                difference = f"  {error}"
            if difference:
                message = f"the compiled model differs from eager {where}:\n{difference}"
                warnings.warn(f"{message} check=False skips this check.", CrossfxWarning, 3)
                return

    def check(self, call: ArrayCall) -> CheckResult:
        oracle = "eager" if self._capture else "the NumPy reference"
        # The compiled model goes first, since it checks indices that an eager kernel may trust.
        actual = self._outcome(self.run, call)
        expected = _leaves(self._expected(call))
        if actual.keys() != expected.keys():
            parts = [[_name(path) for path in side] for side in (actual, expected)]
            faults = [f"it returns {parts[0]} instead of {parts[1]}"]
            return CheckResult(oracle, self._explain(call, faults, is_graph_wrong=True))
        if wrong := _differing(actual, expected):
            exact = self._by_reference(self.recipe.graph, call, self._run_opaque)
            in_graph = _differing(exact, expected) if exact else []
            wrong, in_graph = self._beyond_rounding(
                call, exact, expected, [(actual, wrong), (exact, in_graph)]
            )
        if wrong:
            faults = [f"{_name(p)} {agreement.fault(actual[p], expected[p])}" for p in wrong]
            return CheckResult(oracle, self._explain(call, faults, bool(in_graph)))
        results = {p: x for p, x in expected.items() if p[0] == "result" and _is_array(x)}
        errors = [
            agreement.relative_error(actual[path], x)
            for path, x in results.items()
            if actual[path].shape == x.shape
        ]
        largest = max(filter(np.isfinite, errors), default=0.0)
        return CheckResult(oracle, None, largest, not any(map(np.any, results.values())))

    def _expected(self, call: ArrayCall) -> Nest:
        if self._capture is None:
            run = functools.partial(reference.run, self.recipe.graph)
            return outcome(lambda **given: self.interface.call(run, (), given), call)
        try:
            return run_eagerly(self._capture, call, self._capture.eager())
        except Exception as error:
            raise EagerError(f"the model raised {type(error).__name__}: {error}") from error

    def _outcome(self, run: Run, call: ArrayCall) -> Leaves:
        return _leaves(outcome(lambda **given: self.interface.call(run, (), given), call))

    def _by_reference(
        self, graph: CanonicalGraph, call: ArrayCall, run_opaque: reference.RunOpaque
    ) -> Leaves:
        """Empty if the reference cannot run the call, as when noise sends an index out of range."""
        try:
            return self._outcome(lambda arrays: reference.run(graph, arrays, run_opaque), call)
        except (CrossfxError, MemoryError):
            return {}

    def _run_opaque(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        capture, subject = self._capture, target_of(node, Opaque).subject
        assert capture is not None
        convert = functools.partial(to_tensor, capture.framework)
        args, kwargs = nest.unpack(nest.map_leaves(convert, (args, kwargs), np.ndarray))
        try:
            with capture.preserved():
                result = capture.framework.runnable(subject)(*args, **kwargs)
                return nest.map_leaves(np.array, agreement.as_arrays(result), np.ndarray)
        except Exception as error:
            raise EagerError(f"{node.target} raised {error!r}") from error

    def _beyond_rounding(
        self,
        call: ArrayCall,
        exact: Leaves,
        expected: Leaves,
        suspects: Sequence[tuple[Leaves, list[Path]]],
    ) -> list[list[Path]]:
        """For each outcome, those of its suspect parts that noise in the graph does not explain."""
        remaining = [paths for _, paths in suspects]
        graph, runs = rounding.with_noise(self.recipe.graph), list[Leaves]()

        def is_rounding(found: Leaves, path: Path) -> bool:
            if not _is_array(expected[path]):
                return any(run[path] != exact[path] for run in runs)
            spec, other = (frameworks.spec_of(side[path]) for side in (found, expected))
            noisy = [run[path] for run in runs]
            return (
                spec is not None
                and other is not None
                and spec.dtype == other.dtype
                and rounding.is_rounding(found[path], expected[path], exact[path], noisy)
            )

        for pair in rounding.Noise.pairs(self._run_opaque):
            if not exact or not remaining[0]:
                break
            runs += filter(None, (self._by_reference(graph, call, noise) for noise in pair))
            remaining = [
                [path for path in paths if not (runs and is_rounding(found, path))]
                for (found, _), paths in zip(suspects, remaining, strict=True)
            ]
        return remaining

    def _explain(self, call: ArrayCall, faults: list[str], is_graph_wrong: bool) -> str:
        if len(faults) > _FAULTS_SHOWN:
            faults[_FAULTS_SHOWN:] = [f"and so do {len(faults) - _FAULTS_SHOWN} more"]
        try:
            place, remedy = self._locate(call, is_graph_wrong)
        except (CrossfxError, MemoryError) as error:
            place, remedy = f"The layer could not be found: {error}", "Try crossfx.compare."
        return "".join(f"  {line}\n" for line in (*faults, place)) + remedy

    def _locate(self, call: ArrayCall, is_graph_wrong: bool) -> tuple[str, str]:
        graph = self.recipe.graph
        nodes = [x for x in graph.nodes if x.op not in ("get_attr", "output")]
        nodes = [node for node in nodes if isinstance(node.spec, TensorSpec)]
        exposed = exposing(graph, nodes)
        arrays, _ = self.interface.match((), nest.unpack(dict(call)))
        exact = dict(zip(nodes, reference.run(exposed, arrays, self._run_opaque), strict=True))
        if is_graph_wrong and self._capture:
            with locating.recording_layers(self._capture) as crossings:
                self._expected(call)
            path = locating.mistraced_layer(crossings, exact)
            own = [node.source for node in nodes if node.module_path == path and node.source]
            remedy = (
                "The graph does not compute what the model does there. Trace again if the model "
                "has changed since. Otherwise, write that layer with tensor operations alone."
            )
            return describe_place(path, own[0] if len(set(own)) == 1 else None), remedy
        built = dict(zip(nodes, self.recipe.build(exposed).run(arrays), strict=True))
        # With every value as an output no kernels fuse, so the fault may not show.
        node = locating.miscompiled_node(built, exact) or graph.outputs[0]
        call_node = node if node.target is not operator.getitem else node.args[0]
        if isinstance(call_node.target, Opaque):
            return node.place, f"Correct the converter for {call_node.target.name}."
        remedy = f'The code for its {call_node.target} is at fault. Try target="llvm".'
        return node.place, remedy


def _leaves(result: Nest) -> Leaves:
    return dict(nest.paths(result))


def _differing(actual: Leaves, expected: Leaves) -> list[Path]:
    return [path for path, value in expected.items() if agreement.fault(actual[path], value)]


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray)


def _name(path: Nest) -> str:
    return label(*path) if path[0] == "result" else f"what it writes to {label(*path[1])}"
