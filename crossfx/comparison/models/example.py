"""The inputs that a model is compared on, and how those of the two models correspond."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from crossfx.api.compiling import Compiled, recipe_of
from crossfx.api.inputs import as_call, is_example, random_arrays
from crossfx.api.tracing import Traced, capture_of
from crossfx.comparison.numerics.layouts import find_layout
from crossfx.comparison.numerics.tolerance import coarsest, is_float
from crossfx.comparison.report.sides import Both
from crossfx.errors import InputError
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.specs import TensorSpec
from crossfx.runtime import frameworks

_UNNAMED_SIZE = 32


@attrs.frozen
class Example:
    """The call that a model gets: a nest ``(args, kwargs)`` whose tensors are `arrays`."""

    call: Nest
    arrays: list[np.ndarray]

    @classmethod
    def of(cls, inputs: object, models: Sequence[object]) -> Example:
        """Tensors of either framework become arrays, and specs random arrays."""
        if inputs is None:
            raise InputError(
                "there are no inputs to run the models on. Pass tensors, arrays or TensorSpecs."
            )
        call = nest.pack(as_call(inputs), is_example)
        sizes = [size for spec in nest.leaves(call, TensorSpec) for size in spec.shape]
        symbols = {symbol: _UNNAMED_SIZE for size in sizes for symbol in dims.symbols_of(size)}
        for model in models:
            if isinstance(model, Traced) and not lacks_shapes(model):
                symbols.update(model.canonical.shapes.examples)
        call = nest.map_leaves(_own_array, random_arrays(call, symbols))
        return cls(call, nest.leaves(call, np.ndarray))

    def with_arrays(self, arrays: Sequence[np.ndarray]) -> Example:
        return Example(nest.fill(self.call, arrays, np.ndarray), list(arrays))

    def arguments(self, convert: Callable[[np.ndarray], object]) -> tuple[Arguments, Keywords]:
        """``(args, kwargs)`` with ``convert(array)`` for each tensor."""
        return nest.unpack(nest.map_leaves(convert, self.call, np.ndarray))


def examples_for(
    models: Both[object], inputs: object, right_inputs: object = None
) -> Both[Example]:
    """Each model's inputs. Given once, they are cast to the precision that each model has."""
    example = Example.of(inputs, models)
    if right_inputs is not None:
        return Both(example, _own_example(right_inputs, example))
    ours, theirs = precisions = models.map(_precision_of)
    if ours is None or theirs is None or ours == theirs:
        return Both(example, example)
    coarser = dtypes.to_numpy(coarsest({ours, theirs}))

    def cast(array: np.ndarray, dtype: str | None) -> np.ndarray:
        """Through the coarser dtype, so that both get the same values."""
        if dtype is None or array.dtype.name not in precisions:
            return array
        return array.astype(coarser).astype(dtypes.to_numpy(dtype))

    return precisions.map(
        lambda dtype: example.with_arrays([cast(x, dtype) for x in example.arrays])
    )


def input_numbers(examples: Both[Example]) -> Both[list[int]]:
    """A number for each array of each example, which two that correspond share.

    They correspond if they hold the same values in some layout, and the rest do in order.
    """
    ours, theirs = examples.map(lambda example: example.arrays)
    free, numbers = dict(enumerate(ours)), dict[int, int]()
    for fits in (_are_equal, lambda a, b: a.size == b.size and is_float(a) == is_float(b), None):
        for place, array in enumerate(theirs):
            nearest = sorted(free, key=lambda number: abs(number - place))
            found = next((x for x in nearest if fits is None or fits(free[x], array)), None)
            if place not in numbers and found is not None:
                numbers[place] = found
                del free[found]
    return Both([*range(len(ours))], [numbers.get(x, len(ours) + x) for x in range(len(theirs))])


def lacks_shapes(traced: Traced) -> bool:
    capture = capture_of(traced)
    return capture is not None and capture.inputs is None


def _own_example(inputs: object, left: Example) -> Example:
    """A spec stands for the next left input like it, since random values would match none."""
    free = list(left.arrays)

    def twin(spec: TensorSpec) -> np.ndarray:
        for place, array in enumerate(free):
            if frameworks.spec_of(array) == spec:
                return free.pop(place)
        raise InputError(
            f"right_inputs has a {spec}, and inputs has no tensor like it to take the values from. "
            "Pass arrays or tensors in both, with the same values in each model's layout."
        )

    call = nest.map_leaves(twin, nest.pack(as_call(inputs), is_example), TensorSpec)
    call = nest.map_leaves(_own_array, call)
    return Example(call, nest.leaves(call, np.ndarray))


def _precision_of(model: object) -> str | None:
    """The dtype of its first floating-point parameter."""
    if isinstance(model, Compiled):
        recipe = recipe_of(model)
        return _precision_of(recipe.traced) if recipe else None
    if isinstance(model, Traced):
        weights = () if lacks_shapes(model) else model.canonical.weights.values()
        specs = [weight.spec for weight in weights if weight.role == "parameter"]
    elif callable(getattr(model, "parameters", None)):
        framework = frameworks.of_model(model)
        state = framework.training.state(model).values()
        specs = [framework.spec_of(entry.tensor) for entry in state if entry.is_parameter]
    else:
        return None
    return next((spec.dtype for spec in specs if spec.dtype in dtypes.FLOATS), None)


def _are_equal(left: np.ndarray, right: np.ndarray) -> bool:
    return find_layout(left, right, np.array_equal) is not None


def _own_array(leaf: object) -> object:
    return np.array(frameworks.to_numpy(leaf), order="C") if frameworks.is_tensor(leaf) else leaf
