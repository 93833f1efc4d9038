"""Timing each kernel call, and tracing it back to the user's layers."""

from __future__ import annotations

import collections
import time
from collections.abc import Mapping, Sequence

import attrs
import tvm
import tvm_ffi
from tvm import relax

from crossfx.ir.source import Origin


@attrs.frozen
class KernelTime:
    """One call of a kernel. `origins` is empty where they are not known, as in a loaded library."""

    name: str
    seconds: float
    origins: tuple[Origin, ...]


@attrs.frozen
class Site:
    """A place in a Relax function that calls a kernel."""

    function: str
    kernel: str
    origins: tuple[Origin, ...]


def find_sites(module: tvm.IRModule, origins: Mapping[str, tuple[Origin, ...]]) -> list[Site]:
    """The kernel calls of a legalized module, in order. `origins` is keyed by variable name."""
    call_tir = tvm.ir.Op.get("relax.call_tir")
    return [
        Site(name.name_hint, binding.value.args[0].name_hint, origins.get(binding.var.name, ()))
        for name, function in module.functions_items()
        if isinstance(function, relax.Function)
        for block in function.body.blocks
        for binding in block.bindings
        if isinstance(binding.value, relax.Call) and binding.value.op.same_as(call_tir)
    ]


class Stopwatch:
    """An instrument for the virtual machine, which calls it before and after each instruction."""

    def __init__(self, sites: Sequence[Site], device: tvm.runtime.Device) -> None:
        self._sites = sites
        self._device = device
        self._start = 0.0
        # For each Relax function that is running, the positions of the sites still to come.
        self._stack = [self._sites_of("main")]
        self._times: dict[object, KernelTime] = {}

    @property
    def times(self) -> list[KernelTime]:
        """The steps of a loop add up to one entry for each of its sites."""
        return list(self._times.values())

    def __call__(
        self, function: object, name: str, before: bool, result: object, *args: object
    ) -> None:
        self._device.sync()
        if isinstance(function, tvm_ffi.Function):
            if not before:
                self._record(name, time.perf_counter() - self._start)
            self._start = time.perf_counter()
        elif before:
            self._stack.append(self._sites_of(name))
        else:
            self._stack.pop()

    def _sites_of(self, function: str) -> collections.deque[int]:
        return collections.deque(i for i, s in enumerate(self._sites) if s.function == function)

    def _record(self, name: str, seconds: float) -> None:
        ahead = self._stack[-1]
        if ahead and self._sites[ahead[0]].kernel == name:
            key: object = ahead[0]
            origins = self._sites[ahead.popleft()].origins
        elif name.startswith(("vm.builtin.", "shape_func", "compute_symbolic_expr")):
            return
        else:
            key, origins = name, ()
        earlier = self._times[key].seconds if key in self._times else 0.0
        self._times[key] = KernelTime(name, earlier + seconds, origins)
