"""Imports what was written, and compares it with the original."""

from __future__ import annotations

import contextlib
import re
import runpy
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np

from crossfx.api.tracing import Traced, capture_of
from crossfx.comparison import Finding, Report, compare
from crossfx.comparison.report.findings import Place
from crossfx.errors import CrossfxError, MissingExtraError
from crossfx.ir import ops
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque
from crossfx.ir.node import Node, target_of
from crossfx.porting import folder
from crossfx.porting.examples import Sample, at_another_size, original_outputs, outputs_of
from crossfx.porting.generator import Generated
from crossfx.porting.selection.layers import has_frozen_scale, is_half_frozen
from crossfx.porting.targets import Target
from crossfx.runtime import frameworks
from crossfx.runtime.agreement import disagreements, largest_error
from crossfx.storage.files import scratch_folder

_MISSING_HALF_KERNEL = re.compile(
    r"b?float16(?=\) of kernel)|(?<=implemented for ')(Half|BFloat16)"
)


def prove(traced: Traced, sample: Sample, generated: Generated, target: Target) -> Report:
    """With gradients on `sample`, and by value at another size."""
    names = _names(sample.graph, target)
    if generated.intercepted:
        return Report(names, [*map(_left_out, generated.intercepted)], conclusive=False)
    try:
        framework = frameworks.named(target.name)
    except MissingExtraError as error:
        return Report(names, warnings=[f"the check was not run: {error}"], conclusive=False)
    with framework.preserving_random_state(), _imported(generated) as path:
        try:
            return _at_two_sizes(traced, runpy.run_path(str(path))["load"](), sample, target)
        except Exception as error:  # The original has run already, so the fault is the port's.
            lacking = _MISSING_HALF_KERNEL.search(str(error))
            if lacking is None:
                message = f"the port fails: {type(error).__name__}: {error}"
                return Report(names, [Finding("structure", message)])
    warning = f"the check was not run: {target.title} has no kernel here for {lacking[0]}"
    return Report(names, warnings=[warning], conclusive=False)


def _at_two_sizes(traced: Traced, model: object, sample: Sample, target: Target) -> Report:
    report = _compare(traced, model, sample, target, gradients=True)
    if not report.ok or all(node.tensor_spec.is_static for node in sample.graph.inputs):
        return report
    found = at_another_size(traced, sample)
    if found is None:
        warning = "only the traced sizes were compared, since the original takes none near them"
        return attrs.evolve(report, warnings=[*report.warnings, warning])
    other, expected = found
    # `compare` costs far more than a run, and is needed only to explain or excuse a difference.
    if not disagreements(outputs_of(model, target.name, other), expected):
        return report
    again = _compare(traced, model, other, target, gradients=False)
    shapes = ", ".join(str(array.shape) for array in other.arrays)
    warning = f"they agree at the traced sizes, but not at {shapes}"
    return report if again.ok else attrs.evolve(again, warnings=[warning])


def _names(graph: CanonicalGraph, target: Target) -> tuple[str, str]:
    is_plain = graph.framework not in ("", target.name)
    return (graph.framework.title(), target.title) if is_plain else ("original", "port")


def _left_out(node: Node) -> Finding:
    message = (
        f"the port is incomplete: {target_of(node, Opaque).name} was intercepted, and raises "
        "NotImplementedError until you write it"
    )
    return Finding("structure", message, Place.of(node))


@contextlib.contextmanager
def _imported(generated: Generated) -> Iterator[Path]:
    with scratch_folder() as scratch:
        (scratch / folder.MODEL_FILE).write_text(generated.source, encoding="utf-8")
        folder.write_arrays(generated.weights, scratch / folder.WEIGHTS_FILE)
        yield scratch / folder.MODEL_FILE


def _compare(
    traced: Traced, model: object, sample: Sample, target: Target, gradients: bool
) -> Report:
    is_live = capture_of(traced) is not None
    try:
        report = compare(traced, model, sample.inputs, gradients=gradients and is_live)
    except CrossfxError as refusal:
        expected, actual = original_outputs(traced, sample), outputs_of(model, target.name, sample)
        reason = str(refusal).partition("\n")[0]
        warning = f"only the outputs were compared, and not layers or gradients, since {reason}"
        return _by_outputs(
            actual, expected, Report(_names(sample.graph, target), warnings=[warning])
        )
    report = _without_kernels_faults(report, sample.graph, target)
    if gradients and not is_live:
        warning = "gradients were not compared, since a saved graph has no backward pass"
        return attrs.evolve(report, warnings=[*report.warnings, warning])
    return report


def _without_kernels_faults(report: Report, graph: CanonicalGraph, target: Target) -> Report:
    """A gradient that a framework itself gets wrong is no fault of the port."""
    faults = {x.module_path: it for x in graph.walk() if (it := _kernel_fault(x, graph, target))}
    findings, warnings = [], list(report.warnings)
    for finding in report.findings:
        if finding.kind == "gradient" and finding.left and finding.left.module_path in faults:
            reason = faults[finding.left.module_path]
            warnings.append(f"the gradients up to {finding.title} were not compared: {reason}")
        else:
            findings.append(finding)
    return attrs.evolve(report, findings=findings, warnings=warnings)


def _kernel_fault(node: Node, graph: CanonicalGraph, target: Target) -> str:
    """A port in Paddle works around Paddle's faults, so those are only ever the original's."""
    is_channel_norm = node.target in (ops.batch_norm, ops.instance_norm)
    if graph.framework == "paddle" and is_channel_norm and is_half_frozen(node):
        return "Paddle's own are wrong for a norm that trains only one of its weight and bias."
    if node.target is ops.batch_norm and "torch" in (graph.framework, target.name):
        # It misreads a gradient that is stored channels last.
        if graph.shapes.example(node.tensor_spec.shape[0]) == 1:
            return (
                "Torch's own can be wrong for a BatchNorm at a batch of 1. Trace with a batch of 2 "
                "to compare them."
            )
    elif graph.framework == "paddle":
        if node.target is ops.layer_norm and has_frozen_scale(node):
            return "Paddle's own are wrong for a LayerNorm whose weight is frozen."
        if node.target is ops.group_norm and node.args[1] is None:
            return "Paddle's own are wrong for a GroupNorm without a weight."
    return ""


def _by_outputs(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], report: Report
) -> Report:
    if faults := disagreements(actual, expected):
        return attrs.evolve(report, findings=[Finding("value", fault) for fault in faults])
    return attrs.evolve(report, error=largest_error(actual, expected))
