"""A backend for inference: ``torch.compile(model, backend="crossfx")``.

Dynamo passes the weights as arguments. They are compiled in as constants, which the tuned CPU
path needs, so every call checks that they are still the same.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from crossfx.api import compiling, tracing
from crossfx.errors import CrossfxError, InputError
from crossfx.frontends.torch.bridge import from_numpy, to_numpy

_VARIANTS_KEPT = 8


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are those of `crossfx.compile`, and ``frozen``: the weights will never change."""
    return _Runner(module, example_inputs, dict(options or {}))


class _Runner:
    def __init__(
        self, module: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]
    ) -> None:
        self._module = module
        self._is_frozen = options.pop("frozen", False)
        self._options = options
        self._variants: collections.OrderedDict[Any, Any] = collections.OrderedDict()
        nodes = module.graph.find_nodes(op="placeholder")
        self._inputs = [p for p, node in enumerate(nodes) if _is_input(node, examples[p])]
        shapes = [nodes[position].meta["example_value"].shape for position in self._inputs]
        self._dynamic = {
            index: axes
            for index, shape in enumerate(shapes)
            if (axes := {axis: str(size) for axis, size in enumerate(shape) if _is_symbol(size)})
        }
        places = {n: (i, axis) for i, axes in self._dynamic.items() for axis, n in axes.items()}
        # Dynamo passes each size that varies as an argument too.
        self._sizes = {
            position: places[str(example)]
            for position, example in enumerate(examples)
            if _is_symbol(example) and str(example) in places
        }

    def __call__(self, *args: Any) -> Any:
        tensors = [args[position] for position in self._inputs]
        varying = {*self._inputs, *self._sizes}
        fixed = tuple(self._identity(arg) for p, arg in enumerate(args) if p not in varying)
        try:
            results = self._variant(fixed, args, self._dynamic)(*tensors)
        except InputError:
            # Sizes that the symbolic trace does not hold for get a trace of their own.
            if not self._dynamic:
                raise
            results = self._variant((fixed, *(x.shape for x in tensors)), args, None)(*tensors)
        trained = [arg for arg in args if torch.is_tensor(arg) and arg.requires_grad]
        if not trained or not torch.is_grad_enabled():
            return results
        return tuple(
            _NoBackward.apply([result], trained[0]) if _is_differentiable(result) else result
            for result in results
        )

    def _variant(self, key: Any, args: Sequence[Any], dynamic: Any) -> Callable[..., Any]:
        autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")

        def model(*tensors: torch.Tensor) -> Any:
            given = dict(zip(self._inputs, tensors, strict=True))
            given |= {p: tensors[index].shape[axis] for p, (index, axis) in self._sizes.items()}
            with torch.autocast("cpu", enabled=autocast[0], dtype=autocast[1]):
                return self._module.forward(*(given.get(p, arg) for p, arg in enumerate(args)))

        if key not in self._variants:
            traced = tracing.trace(model, tuple(args[p] for p in self._inputs), dynamic=dynamic)
            self._variants[key] = _returning_tensors(compiling.compile(traced, **self._options))
            if len(self._variants) > _VARIANTS_KEPT:
                self._variants.popitem(last=False)
        self._variants.move_to_end(key)
        return self._variants[key]

    def _identity(self, constant: Any) -> Any:
        if not torch.is_tensor(constant):
            return constant
        if constant.ndim == 0:
            return constant.item()
        # A write through .data leaves no other sign.
        checksum = None if self._is_frozen else _checksum(constant)
        return constant.data_ptr(), None if constant.is_inference() else constant._version, checksum


class _NoBackward(torch.autograd.Function):
    """Without it, a backward pass would silently leave out the compiled part of a model."""

    @staticmethod
    def forward(context: Any, result: list[torch.Tensor], trained: torch.Tensor) -> torch.Tensor:
        return result[0]

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> NoReturn:
        raise CrossfxError("the crossfx backend runs only inference. Train with another backend.")


def _returning_tensors(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """A graph with no input cannot tell from its arguments which kind of tensor to return."""
    return lambda *tensors: tuple(
        from_numpy(result) if isinstance(result, np.ndarray) else result
        for result in compiled(*tensors)
    )


def _is_input(node: torch.fx.Node, example: Any) -> bool:
    """Weights are not, and neither is a Python float that Dynamo has put in a tensor."""
    if not torch.is_tensor(example) or isinstance(example, torch.nn.Parameter):
        return False
    return "_buffers_" not in node.name and not any(user.target == "item" for user in node.users)


def _is_symbol(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and str(size).isidentifier()


def _is_differentiable(result: Any) -> bool:
    return torch.is_tensor(result) and result.is_floating_point()


def _checksum(tensor: torch.Tensor) -> tuple[int, bytes]:
    data = np.ravel(to_numpy(tensor), order="K").view(np.uint8)
    whole = len(data) - len(data) % 8
    return int(data[:whole].view(np.uint64).sum()), data[whole:].tobytes()
