"""A model with its loss, and why two losses differ where the models' results do not."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable

import attrs
import numpy as np

from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.models.example import Example
from crossfx.comparison.report.findings import Finding
from crossfx.comparison.report.sides import Both
from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.nest import Nest
from crossfx.runtime import frameworks

LossFunction = Callable[[Nest, Nest], object]


def model_inputs(batch: Example, signature: inspect.Signature) -> Example:
    """The part of a batch that the model takes. The rest, such as labels, is for the loss alone."""
    args, kwargs = batch.call
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        args = args[: sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        kwargs = {name: value for name, value in kwargs.items() if name in signature.parameters}
    return Example((args, kwargs), nest.leaves((args, kwargs), np.ndarray))


@attrs.frozen
class Objective:
    """A model, and the function from its result and its batch to the loss, if it needs one."""

    model: BoundModel
    function: LossFunction | None

    def inputs(self, batch: Example) -> Example:
        signature = self.model.live.signature(self.model.module)
        return batch if self.function is None else model_inputs(batch, signature)

    def try_on(self, batch: Example) -> Nest:
        """The model's result, with no gradient."""
        args, kwargs = self.inputs(batch).arguments(self.model.as_tensor)
        with self.model.blaming("failed on a batch"):
            return self.model.live.runnable(self.model.module)(*args, **kwargs)

    def loss(self, batch: Example) -> Nest:
        args, kwargs = self.inputs(batch).arguments(self.model.as_tensor)
        result = self.model.module(*args, **kwargs)
        if self.function is not None:
            result = self.function(result, self.as_given(batch))
        elif not frameworks.is_tensor(result):
            # As transformers and PaddleNLP return it: under its name, or ahead of the logits.
            parts = nest.children(nest.pack(result, frameworks.is_tensor)) or {}
            result = parts.get("loss", parts.get(0))
        spec = frameworks.spec_of(result)
        if spec is None or spec.size != 1:
            raise InputError(
                f"its loss is {spec or type(result).__name__}, and not one number. Pass "
                "loss=(left, right), two functions of a result and its batch that return a scalar."
            )
        return result

    def as_given(self, batch: Example) -> Nest:
        """The batch as the user wrote it, in this model's tensors."""
        args, kwargs = batch.arguments(self.model.as_tensor)
        return kwargs or (args[0] if len(args) == 1 else args)


def reduction_finding(losses: Both[float], labels: Labels) -> Finding | None:
    """A loss that is a whole multiple of the other sums where that one takes a mean."""
    smaller, larger = sorted(losses, key=abs)
    ratio = larger / smaller if smaller else 0.0
    if not (
        math.isfinite(ratio) and ratio > 1.5 and math.isclose(ratio, round(ratio), rel_tol=1e-5)
    ):
        return None
    name = labels.names[losses.index(larger)]
    return Finding(
        "attribute",
        f"the loss in {name} is {round(ratio)} times the other, as when its reduction is a sum and "
        "the other's a mean",
    )
