"""Finds what an intercepted call does by running it, where its body cannot be traced."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.errors import CrossfxWarning
from crossfx.frontends.common import scalars
from crossfx.frontends.common.fingerprint import spelling
from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.common.opaque import Behaviour, shapes
from crossfx.frontends.common.opaque.shapes import Sizes
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.canonical.rewrite import fix_sizes
from crossfx.ir.nest import Nest
from crossfx.ir.specs import TensorSpec, tensor_specs

# Data of four kinds, so that a size that depends on it is likely to differ between them. Most
# layers accept the first: floats between 0 and 1, the index 0, and a mask that keeps all.
_FILLS: tuple[Callable[[np.random.Generator, Sequence[int], str], np.ndarray], ...] = (
    lambda rng, shape, kind: np.ones(shape) if kind == "b" else rng.uniform(0.25, 1, shape),
    lambda rng, shape, kind: rng.normal(0, 30, shape) if kind == "f" else rng.integers(0, 2, shape),
    lambda rng, shape, kind: np.full(shape, kind != "b"),
    lambda rng, shape, kind: -rng.uniform(1, 2, shape) if kind == "f" else np.zeros(shape),
)


@attrs.frozen
class Trials:
    """Runs `body` on real tensors, with no lasting effect on `model`.

    `arguments` is ``(args, kwargs)`` with specs and dims. ``make(position, array)`` is the
    framework's tensor for an operand.
    """

    model: ModelIndex
    body: Callable[..., object]
    arguments: Nest
    make: Callable[[int, np.ndarray], Any]
    share_memory: Callable[[Any, Any], bool]

    def observe(self, example: Sequence[np.ndarray] | None) -> tuple[Behaviour, list[Any]]:
        """The call's behaviour, and its tensors for the `example` operands, if those are known."""
        varying = shapes.symbolic_sizes(self.arguments)
        sizes, *other_sizes = shapes.trial_sizes(varying, (2, 3), count=7)
        first, results = self._run(sizes, example or self._made_up(sizes, 0))
        runs = [(sizes, first)]
        plans = [(sizes, fill) for fill in range(0 if example else 1, len(_FILLS))]
        for sizes, fill in [*plans, *((other, 0) for other in other_sizes)]:
            # The body may reject made-up data in any way, and then that trial shows nothing.
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                runs.append((sizes, self._run(sizes, self._made_up(sizes, fill))[0]))
        alike = [(sizes, run) for sizes, run in runs if _outline(run) == _outline(first)]
        if all(sizes == runs[0][0] for sizes, _ in alike):
            for size in itertools.filterfalse(dims.is_data_dependent, varying):
                scalars.specialise(size)
        _check_numbers(runs[0][0], alike, varying)
        return attrs.evolve(self._generalised(alike), is_irregular=len(alike) < len(runs)), results

    def _generalised(self, runs: Sequence[tuple[Sizes, Behaviour]]) -> Behaviour:
        first = runs[0][1]
        found = [
            (sizes, [[*map(int, spec.shape)] for spec in tensor_specs(run.spec)])
            for sizes, run in runs
        ]
        unknown = map(dims.data_symbol, itertools.count(-1, -1))
        # A result that is always empty in the trials has most likely selected nothing.
        specs = [
            TensorSpec([next(unknown) if size in (None, 0) else size for size in shape], spec.dtype)
            for shape, spec in zip(
                shapes.fit(self.arguments, found), tensor_specs(first.spec), strict=True
            )
        ]
        written = frozenset().union(*(run.written for _, run in runs))
        # That a result was its operand in a trial does not say that it always is.
        shared = {(i, j) for _, run in runs for j, i in run.identical.items() if i not in written}
        return Behaviour(
            tuple(tensor_specs(self.arguments)),
            nest.fill(first.spec, specs, TensorSpec),
            written,
            {j: i for j, i in first.identical.items() if i in written},
            frozenset(shared.union(*(run.shared for _, run in runs))),
            is_checked=True,
        )

    def _made_up(self, sizes: Sizes, fill: int) -> list[np.ndarray]:
        rng, arrays = np.random.default_rng(fill), []
        for spec in tensor_specs(self.arguments):
            dtype = dtypes.to_numpy(spec.dtype)
            kind = "f" if spec.dtype in dtypes.FLOATS else dtype.kind
            shape = [max(dims.evaluate(size, sizes), 0) for size in spec.shape]
            arrays.append(np.asarray(_FILLS[fill](rng, shape, kind)).astype(dtype))
        return arrays

    def _run(self, sizes: Sizes, arrays: Sequence[np.ndarray]) -> tuple[Behaviour, list[Any]]:
        model = self.model
        operands = [self.make(position, array.copy()) for position, array in enumerate(arrays)]
        call = nest.fill(fix_sizes(self.arguments, sizes), operands, TensorSpec)
        args, kwargs = nest.unpack(call)
        with model.preserved(), model.preserving_data(parameters_too=True):
            result = nest.pack(self.body(*args, **kwargs), model.is_tensor)
        results: list[Any] = nest.leaves(result, model.tensor_type)
        written = [
            np.asarray(model.array_of(operand)).tobytes() != array.tobytes()
            for operand, array in zip(operands, arrays, strict=True)
        ]
        spec = nest.map_leaves(lambda x: TensorSpec(x.shape, x.dtype), result, model.tensor_type)
        given = tensor_specs(self.arguments)
        return Behaviour.of(given, spec, [*operands, *results], written, self.share_memory), results


def _outline(run: Behaviour) -> list[object]:
    return [
        (path, (leaf.ndim, leaf.dtype) if isinstance(leaf, TensorSpec) else type(leaf))
        for path, leaf in nest.paths(run.spec)
    ]


def _python_values(run: Behaviour) -> list[str]:
    others = [leaf for leaf in nest.leaves(run.spec) if not isinstance(leaf, TensorSpec | None)]
    return [*map(spelling, others)]


def _check_numbers(
    first_sizes: Sizes, runs: Sequence[tuple[Sizes, Behaviour]], varying: Sequence[dims.Dim]
) -> None:
    """A Python value in the result becomes a constant of the graph, so it must not vary."""
    expected = _python_values(runs[0][1])
    differing = [sizes for sizes, run in runs if _python_values(run) != expected]
    if first_sizes in differing:
        scalars.refuse(
            "an intercepted call returns a Python value that depends on the data",
            "Return it as a tensor, or intercept the code that uses it along with that call.",
        )
    for size in varying if differing else ():
        scalars.specialise(size)
    if expected:
        warnings.warn(
            "an intercepted call that cannot be traced returns a Python value, which compiled "
            "code takes for a constant. If it can vary, return it as a tensor.",
            CrossfxWarning,
            stacklevel=2,
        )
