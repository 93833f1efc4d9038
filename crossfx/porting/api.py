"""`port`, and what it returns."""

from __future__ import annotations

import os

import attrs

from crossfx.api.tracing import Traced, canonicalize
from crossfx.comparison import Report
from crossfx.comparison.report.findings import ModelsDifferError
from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.node import Node
from crossfx.porting import folder as port_folder
from crossfx.porting.dropout import lost_dropout
from crossfx.porting.examples import original_outputs, traced_sample
from crossfx.porting.folder import MODEL_FILE, WEIGHTS_FILE, Contents
from crossfx.porting.generator import generate
from crossfx.porting.live import live_matches, originals
from crossfx.porting.proof import prove
from crossfx.porting.targets import TARGETS
from crossfx.runtime.agreement import TOLERANCES

# The port's own test may run on another machine, which rounds in another order.
_ROOM_FOR_ROUNDING = 4


class Ported:
    """A model as source code in Torch or Paddle. Made by `port`.

    Attributes:
        source: The text of model.py.
        report: Its comparison with the original.
    """

    def __init__(self, source: str, report: Report, other_files: Contents) -> None:
        self.source = source
        self.report = report
        self._other_files = other_files

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write model.py, weights.safetensors, test_model.py and the example that the test reads.

        Args:
            folder: It is made if need be.
            overwrite: Whether to replace files of those names that are there already.
        """
        path = port_folder.check_is_free(folder, overwrite)
        port_folder.write(path, {MODEL_FILE: self.source, **self._other_files})

    def __repr__(self) -> str:
        return f"<Ported: {len(self.source.splitlines())} lines. {self.report.verdict}>"


class PortDiffersError(ModelsDifferError):
    """What was written is not the original. `ported` has it all the same, to look at or mend."""

    def __init__(self, ported: Ported) -> None:
        super().__init__(ported)
        self.ported = ported

    def __str__(self) -> str:
        return (
            f"the port differs from the original.\n\n{self.ported.report}\n\n"
            "Intercept the layer at fault and write it yourself, or mend this error's `.ported`."
        )


def port(traced: Traced, to: str) -> Ported:
    """Write a traced model as readable, trainable source code, and prove that it is the same.

    The port is imported and compared with the original, gradients included, and again at other
    sizes if any vary. If it differs, that is an error. The report says so instead if the target
    framework is missing, or if intercepted layers leave the port incomplete.

    Args:
        traced: From `trace` or `load`, with inputs. The model should be in eval mode.
        to: "torch" or "paddle". It may be the model's own framework.
    """
    if not isinstance(traced, Traced):
        raise InputError(
            f"cannot port a {type(traced).__name__}. Pass a trace: port(trace(model, inputs), to)."
        )
    target = TARGETS.get(to.lower().replace("pytorch", "torch") if isinstance(to, str) else "")
    if target is None:
        raise InputError(f'to is {to!r}. Choose "torch" or "paddle".')
    graph = canonicalize(traced)
    if empty := [name for name, weight in graph.weights.items() if weight.load is None]:
        raise InputError(f"{empty[0]!r} has no data. Load the model's weights and trace again.")
    sample = traced_sample(traced, graph)
    live = live_matches(traced, sample)
    generated = generate(graph, target, live, originals(traced))
    outputs = original_outputs(traced, sample)
    report = prove(traced, sample, generated, target)
    report = attrs.evolve(report, warnings=[*report.warnings, *lost_dropout(traced, graph, live)])
    kinds = [node.tensor_spec.dtype for node in nest.leaves(graph.result, Node)]
    least = max((TOLERANCES.get(kind, 0.0) for kind in kinds), default=0.0)
    tolerance = max(least, _ROOM_FOR_ROUNDING * (report.error or 0.0), report.tolerance or 0.0)
    tests = port_folder.test_files(sample, outputs, target, tolerance)
    ported = Ported(generated.source, report, {WEIGHTS_FILE: generated.weights, **tests})
    if not report.ok and not generated.intercepted:
        raise PortDiffersError(ported)
    return ported
