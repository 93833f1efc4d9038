"""Timing each kernel call, and tracing it back to the user's layers."""

from __future__ import annotations

import collections
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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
    """A place in the program that calls a kernel."""

    kernel: str
    origins: tuple[Origin, ...]


@attrs.frozen
class BranchSite:
    when_true: Sequence[Site | BranchSite]
    when_false: Sequence[Site | BranchSite]


def find_sites(
    module: tvm.IRModule, origins: Mapping[str, tuple[Origin, ...]]
) -> list[Site | BranchSite]:
    """The kernel calls of a legalized module, in order. `origins` is keyed by variable name."""
    call_tir = tvm.ir.Op.get("relax.call_tir")

    def walk(body: relax.SeqExpr) -> Iterator[Site | BranchSite]:
        for binding in (binding for block in body.blocks for binding in block.bindings):
            value = binding.value
            if isinstance(value, relax.If):
                yield BranchSite([*walk(value.true_branch)], [*walk(value.false_branch)])
            elif isinstance(value, relax.Call) and value.op.same_as(call_tir):
                yield Site(value.args[0].name_hint, origins.get(binding.var.name, ()))
            elif isinstance(value, relax.Call) and isinstance(value.op, relax.GlobalVar):
                yield from walk(module[value.op].body)

    return list(walk(module["main"].body))


class Stopwatch:
    """An instrument for the virtual machine, which calls it before and after each instruction."""

    def __init__(self, sites: Sequence[Site | BranchSite], device: tvm.runtime.Device) -> None:
        self.times: list[KernelTime] = []
        self._ahead = collections.deque(sites)
        self._device = device
        self._start = 0.0

    def __call__(self, function: Any, name: str, before: bool, result: Any, *args: Any) -> None:
        self._device.sync()
        if not isinstance(function, tvm_ffi.Function):
            return  # A Relax function, whose own instructions are timed.
        if before:
            self._start = time.perf_counter()
            return
        seconds = time.perf_counter() - self._start
        upcoming = self._ahead[0] if self._ahead else None
        if isinstance(upcoming, BranchSite) and name == "vm.builtin.read_if_cond":
            self._ahead.popleft()
            self._ahead.extendleft(reversed(upcoming.when_true if result else upcoming.when_false))
        elif isinstance(upcoming, Site) and name == upcoming.kernel:
            self._ahead.popleft()
            self.times.append(KernelTime(name, seconds, upcoming.origins))
        elif not name.startswith(("vm.builtin.", "shape_func", "compute_symbolic_expr")):
            self.times.append(KernelTime(name, seconds, ()))
