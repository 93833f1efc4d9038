"""The tuned route to a CPU: fixed schedules, chosen by rule, with no tuning run."""

from tvm.target import Target

from crossfx.backends.relax import loops
from crossfx.backends.relax.cpu import attention, definitions, padding, repeats, tied
from crossfx.backends.relax.cpu.launch import RULES
from crossfx.backends.relax.cpu.memory import LayoutCache
from crossfx.backends.relax.cpu.planner import plan
from crossfx.backends.relax.cpu.processor import Processor, host_target
from crossfx.ir import passes
from crossfx.ir.canonical.graph import CanonicalGraph

__all__ = ["RULES", "host_target", "prepare"]


def prepare(graph: CanonicalGraph, target: Target) -> CanonicalGraph:
    """An equivalent graph of fused kernels, which `RULES` lowers, and of what they do not cover."""
    graph = attention.recognise(graph)
    graph = passes.fold_scales(passes.simplify(graph, definitions.redefine))
    graph = padding.skip_padding(passes.merge_branches(graph))
    memory = LayoutCache(Processor.of(target))
    graph = tied.look_up_in_panels(loops.normalise(graph), memory)
    return repeats.inline_loops(plan(graph, memory))
