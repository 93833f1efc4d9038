"""Compiled code with its weights, ready to run on NumPy arrays."""

from __future__ import annotations

import operator
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
import tvm
from tvm.runtime.vm import VirtualMachine

from crossfx.backends.relax import library, tensors, thread_pool
from crossfx.backends.relax.profiling import KernelTime, Site, Stopwatch
from crossfx.backends.relax.requirements import Requirements
from crossfx.errors import CrossfxError, InputError

_PROFILED_RUNS = 3
# In bytes. A smaller result is copied, since it may lie in a large block that it would keep alive.
_WORTH_KEEPING = 2**16
# The methods of TVM's array wrap these, at a cost that shows in a call of a tiny model.
_length, _item = map(tvm.get_global_func, ("ffi.ArraySize", "ffi.ArrayGetItem"))
_shape_of = operator.attrgetter("shape")


class Executable:
    """Runs ``main(*inputs, *weights)``, whose results are the outputs and then a flag per check.

    It may be called from several threads at once: each call has a virtual machine to itself.
    Code that `embeds_tensors`, as a converter's may, could return one, so its results are copied.
    """

    def __init__(
        self,
        code: library.VMCode,
        weights: Sequence[tvm.runtime.Tensor],
        checks: Sequence[str],
        requirements: Requirements,
        thread_count: int,
        sites: Sequence[Site] = (),
        embeds_tensors: bool = True,
    ) -> None:
        self.threads = thread_count
        self._code = code
        self._weights = list(weights)
        self._checks = list(checks)
        self._requirements = requirements
        self._sites = sites
        self._embeds_tensors = embeds_tensors
        self._idle: list[_Session] = []
        self._last_shapes: list[tuple[int, ...]] | None = None
        weakref.finalize(self, _release_pooled_memory).atexit = False

    @property
    def runs_here(self) -> bool:
        return self._requirements.is_met_here()

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The graph's outputs for its inputs, whose shapes and dtypes the caller has checked."""
        try:
            session = self._idle.pop()
        except IndexError:
            session = self._open_session()
        outputs = self._run(session, arrays)
        self._idle.append(session)
        return outputs

    def profile(self, arrays: Sequence[np.ndarray]) -> list[KernelTime]:
        """Each kernel call of a run, in order, with the least time that it took in a few runs."""
        session = self._open_session()
        runs = []
        for _ in range(_PROFILED_RUNS):
            stopwatch = Stopwatch(self._sites, session.device)
            session.machine.set_instrument(stopwatch.__call__)
            self._run(session, arrays)
            runs.append(stopwatch.times)
        return [min(times, key=lambda time: time.seconds) for times in zip(*runs, strict=True)]

    def export(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Write a shared library. Returns what `load_library` needs to know of it, fit for JSON."""
        layout = library.write(path, self._code, self._weights)
        return {
            "layout": attrs.asdict(layout),
            "checks": self._checks,
            "embeds_tensors": self._embeds_tensors,
            "requirements": attrs.asdict(self._requirements),
        }

    def _open_session(self) -> _Session:
        device = self._requirements.device()
        with thread_pool.fork_guard:
            machine = VirtualMachine(self._code.runnable, device)
            machine.save_function("main", "main_with_weights", *self._weights)
            main = machine["main_with_weights"]
        kept = frozenset(weight.data_ptr() for weight in self._weights)
        return _Session(machine, main, device, None if self._embeds_tensors else kept)

    def _run(self, session: _Session, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        shapes = [*map(_shape_of, arrays)]
        if shapes != self._last_shapes:
            if self._last_shapes is not None:
                _release_pooled_memory()
            self._last_shapes = shapes
        try:
            outputs = thread_pool.run(self.threads, session.run, arrays)
        except AssertionError as error:  # A requirement on a size that depends on the data.
            raise InputError(str(error)) from None
        except (RuntimeError, ValueError, TypeError, MemoryError) as error:
            raise CrossfxError(
                f"the compiled model failed in TVM: {str(error) or type(error).__name__}\n"
                "Check the sizes of the inputs, and that each converter returns the traced shape."
            ) from error
        if not self._checks:
            return outputs
        count = len(outputs) - len(self._checks)
        for message, passed in zip(self._checks, outputs[count:], strict=True):
            if not passed:
                raise InputError(message)
        return outputs[:count]


def load_library(
    path: str | os.PathLike[str], description: dict[str, Any], *, threads: int | None = None
) -> Executable:
    """Load what `Executable.export` wrote. Other data may follow it in the file."""
    requirements = Requirements(**description["requirements"])
    requirements.check_processor()
    with thread_pool.fork_guard:
        code, weights = library.read(path, library.FileLayout(**description["layout"]))
    checks, embeds_tensors = description["checks"], description.get("embeds_tensors", True)
    return Executable(
        code, weights, checks, requirements, thread_pool.resolve(threads), (), embeds_tensors
    )


@attrs.frozen
class _Session:
    """A virtual machine. `kept` has the address of each tensor that outlives a call, if known."""

    machine: VirtualMachine
    main: Callable[..., Sequence[tvm.runtime.Tensor]]
    device: tvm.runtime.Device
    kept: frozenset[int] | None
    slots: list[tensors.InputSlot] = attrs.Factory(list)

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not self.slots:
            self.slots.extend(tensors.InputSlot(self.device) for _ in arrays)
        inputs = [*map(tensors.InputSlot.tensor_for, self.slots, arrays)]
        results, outputs = self.main(*inputs), []
        taken: set[int] = set()
        for position in range(_length(results)):
            result = _item(results, position)
            array = tensors.to_array(result, self.device)
            if array.nbytes < _WORTH_KEEPING or self.kept is None:
                outputs.append(array.copy())
                continue
            # A result may be an input, a weight or another result. A view starts where they do.
            taken, address = taken or {tensor.data_ptr() for tensor in inputs}, result.data_ptr()
            outputs.append(array.copy() if address in self.kept or address in taken else array)
            taken.add(address)
        return outputs


def _release_pooled_memory() -> None:
    """TVM's pool reuses a block only for the same size, so it would grow with each new shape."""
    with thread_pool.fork_guard:
        tvm.get_global_func("vm.builtin.memory_manager.clear")()
