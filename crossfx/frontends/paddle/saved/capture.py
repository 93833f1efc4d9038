"""One trace of a saved program."""

from __future__ import annotations

import attrs

from crossfx.errors import CrossfxError, ShapeError, TraceError
from crossfx.frontends.common.protocol import Framework, Inputs
from crossfx.frontends.paddle.capture import PaddleCapture
from crossfx.frontends.paddle.saved import sizes
from crossfx.frontends.paddle.saved.layers import SavedModel
from crossfx.ir.interception import Interception


class SavedCapture(PaddleCapture):
    """A trace that is checked against Paddle's executor, for as long as its graph is not edited."""

    def __init__(
        self, framework: Framework, model: SavedModel, inputs: Inputs, interception: Interception
    ) -> None:
        super().__init__(framework, model, inputs, interception)
        self._saved, self._version = model, self.graph.version

    def eager(self) -> object:
        return self._saved if self.graph.version == self._version else self.module()


def capture_saved(
    framework: Framework, model: SavedModel, inputs: Inputs, interception: Interception
) -> SavedCapture:
    """Trace at the first example sizes that the program takes."""

    def capture(inputs: Inputs) -> SavedCapture:
        model.runner.specialised.clear()
        while True:
            count, attempt = len(model.runner.specialised), inputs.shapes.copy()
            try:
                return SavedCapture(
                    framework, model, attrs.evolve(inputs, shapes=attempt), interception
                )
            except CrossfxError:
                if len(model.runner.specialised) == count:
                    raise

    sizes.check_inputs(inputs, model.inputs)
    has_own_names = dict(inputs.specs) == sizes.declared_specs(model.inputs)
    failures = []
    for candidate in sizes.with_examples(inputs):
        try:
            found = capture(candidate)
        except (ShapeError, TraceError) as error:
            if not isinstance(error.__context__, ShapeError):
                raise
            failures.append(error)
            continue
        merged = has_own_names and found.inputs and sizes.unified(found.inputs)
        return capture(merged) if merged else found
    if len(failures) > 1:
        raise TraceError(
            f"{failures[0]}\nThe program does not say which sizes it takes, and none of the usual "
            "ones fit. Pass example inputs: load(path, inputs, dynamic=...)."
        ) from failures[0]
    raise failures[0]
