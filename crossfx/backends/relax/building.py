"""The two ways out of a canonical graph: a Relax module, and an executable."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tqdm import tqdm
from tvm.target import Target

from crossfx.backends.relax import codegen, cpu, library, tensors, thread_pool
from crossfx.backends.relax.converters import Converter, Converters
from crossfx.backends.relax.executable import Executable
from crossfx.backends.relax.lowering import Params, lower
from crossfx.backends.relax.profiling import find_sites
from crossfx.backends.relax.requirements import Requirements
from crossfx.backends.relax.rules.elementwise import FUSION_SAFE
from crossfx.errors import CrossfxError, InputError
from crossfx.ir.canonical.graph import CanonicalGraph, Weight

# The shares of a build's time, for the progress bar.
_PREPARING, _LOWERING, _GENERATING = 0.15, 0.15, 0.7

# Ctrl-C in a Python pass would otherwise come back out of TVM as a RuntimeError.
tvm_ffi.register_error("KeyboardInterrupt", KeyboardInterrupt)


def to_relax(
    graph: CanonicalGraph,
    *,
    converters: Mapping[Any, Converter] | None = None,
    params: Params = "constants",
) -> tvm.IRModule:
    """A module for any Relax pipeline. `main` returns the graph's one output, or a tuple of them.

    With ``params="inputs"`` the parameters and buffers follow the inputs, under their own names.
    """
    return lower(graph, converters=Converters(converters), params=params).module


def build(
    graph: CanonicalGraph,
    *,
    target: Any = None,
    converters: Mapping[Any, Converter] | None = None,
    threads: int | None = None,
) -> Executable:
    """Compile for `target`, which is anything that TVM takes for one, or None for this CPU."""
    thread_count, table = thread_pool.resolve(threads), Converters(converters)
    table.require_all(graph)
    resolved = _resolve_target(target)
    requirements = Requirements.of(resolved)
    with _progress_bar() as bar:
        is_tuned = _names_a_processor(resolved)
        prepared = cpu.prepare(graph, resolved) if is_tuned else graph
        bar.update(_PREPARING)
        rules = [cpu.RULES] if is_tuned else []
        if is_tuned or "gpu" in resolved.keys:
            rules.append(FUSION_SAFE)
        lowered = lower(prepared, rules=rules, converters=table, params="all", standalone=False)
        weights = _snapshot(lowered.weights, graph)
        bar.update(_LOWERING)
        with _reporting_failure(resolved):
            module = codegen.legalize(lowered.module, resolved)
            code = codegen.generate(
                module,
                resolved,
                jit=requirements.is_met_here(),
                advance=lambda share: bar.update(share * _GENERATING),
            )
    sites = find_sites(module, lowered.origins)
    return Executable(
        library.VMCode(code),
        weights,
        lowered.checks,
        requirements,
        thread_count,
        sites,
        bool(converters),
    )


def _resolve_target(target: Any) -> Target:
    if target is None:
        return cpu.host_target()
    try:
        resolved = Target(target)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{target!r} is not a TVM target: {error}\nPass None for this CPU, or a target such as "
            "'llvm' or {'kind': 'cuda', 'arch': 'sm_80'}."
        ) from None
    if resolved.kind.name == "c":
        raise InputError(
            "the target 'c' gives source text, which cannot run. Pass None for this CPU, or build "
            "the result of to_relax() yourself."
        )
    return resolved


def _names_a_processor(target: Target) -> bool:
    """The tuned path needs to know the vector unit, of which a bare "llvm" says nothing."""
    return target.kind.name == "llvm" and any(key in target.attrs for key in ("mcpu", "mattr"))


def _snapshot(weights: Sequence[Weight], source: CanonicalGraph) -> list[tvm.runtime.Tensor]:
    """The weights as they are now. Those that a pass has made need no further copy."""
    live = [weight.array() for weight in source.weights.values() if weight.load is not None]
    spans = np.array([np.lib.array_utils.byte_bounds(array) for array in live], np.uint64)
    starts, ends = spans.reshape(-1, 2).T

    def tensor_of(array: np.ndarray) -> tvm.runtime.Tensor:
        address = np.uint64(array.ctypes.data)
        is_live = np.any((starts <= address) & (address < ends))
        return (tensors.copy if is_live else tensors.borrow)(array)

    return [tensor_of(weight.array()) for weight in weights]


def _progress_bar() -> tqdm:
    """Shown only on a terminal, and only once a build has taken a while."""
    layout = "compiling {percentage:3.0f}%|{bar}| {elapsed}"
    return _Bar(total=1.001, bar_format=layout, disable=None, delay=0.5, leave=False)


class _Bar(tqdm):
    monitor_interval = 0  # tqdm would start a thread that outlives the bar.


@contextlib.contextmanager
def _reporting_failure(target: Target) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, TypeError) as error:
        raise CrossfxError(
            f"TVM could not compile the model for {target.kind.name}: {error}\n"
            "Check the target's options and what the converters return, or use target=None."
        ) from error
