"""What a call that a TorchFunctionMode sees is, in the terms of a written graph."""

from __future__ import annotations

import functools
import operator
from typing import Any

import attrs
import torch

from crossfx.frontends.torch import internals
from crossfx.ir.nest import Arguments, Function, Keywords

SIZE_QUERIES = frozenset(("size", "shape", "numel", "nelement"))
OTHER_QUERIES = frozenset(
    (
        *("dim", "ndimension", "__len__", "element_size", "get_device", "stride", "storage_offset"),
        *("is_floating_point", "is_complex", "is_contiguous", "is_signed", "is_inference"),
        *("__repr__", "__format__", "__dir__", "data_ptr"),
    )
)
DATA_READS = {
    "__bool__": "a Python branch",
    "__contains__": "a Python branch",
    "is_nonzero": "a Python branch",
    "__int__": "int()",
    "__float__": "float()",
    "__complex__": "complex()",
    "__index__": "use as a Python integer",
    "__array__": "conversion to NumPy",
    "__dlpack__": "conversion through DLPack",
    "item": ".item()",
    "numpy": ".numpy()",
    "tolist": ".tolist()",
}
# These run Python on a tensor's memory without asking the dispatcher, and would crash on a fake.
MEMORY_WALKS = frozenset(("apply_", "map_", "map2_"))
_VIEW_PROPERTIES = frozenset(("T", "mT", "H", "mH", "data", "real", "imag"))
_TAKE_LOOSE_INTS = ("reshape", "permute", "flip", "tile", "broadcast_to")
_OPERATORS = {"__getitem__": operator.getitem, "__setitem__": operator.setitem}


@attrs.frozen
class Callee:
    """`attribute` is set when a property is read or written, and follows the tensor in the args."""

    name: str
    op: str
    target: Any
    attribute: str | None = None

    @property
    def is_query(self) -> bool:
        """Whether it only describes a tensor."""
        if self.target is getattr:
            return self.name not in _VIEW_PROPERTIES
        return self.name in SIZE_QUERIES or self.name in OTHER_QUERIES

    def node_args(self, args: Arguments) -> tuple[Any, ...]:
        return args if self.attribute is None else (args[0], self.attribute, *args[1:])


@functools.lru_cache(maxsize=4096)
def identify(function: Any) -> Callee:
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        descriptor = function.__self__
        attribute = getattr(descriptor, "fget", descriptor).__name__
        access = getattr if name == "__get__" else setattr
        return Callee(attribute, "call_function", access, attribute)
    method = name if getattr(torch.Tensor, name, None) is function else _methods().get(id(function))
    if method is None and getattr(function, "__objclass__", None) is internals.TensorBase:
        method = name
    if method is None:
        return Callee(name, "call_function", function)
    if method in _OPERATORS:
        return Callee(method, "call_function", _OPERATORS[method])
    return Callee(method, "call_method", method)


def as_function_call(
    name: str, args: Arguments, kwargs: Keywords
) -> tuple[Function, Arguments, Keywords]:
    """A call of a method of tensors, as one of the function of that name."""
    x, *others = args
    if name in _TAKE_LOOSE_INTS and others and not isinstance(others[0], tuple | list):
        args = x, tuple(others)
    elif name in ("where", "polygamma"):
        args = (others[0], x, *others[1:]) if others else ()
        kwargs = kwargs if others else {"input": x, **kwargs}
    elif name == "split":
        kwargs = {key.replace("size", "size_or_sections"): item for key, item in kwargs.items()}
    return getattr(torch, name), args, kwargs


@functools.cache
def _methods() -> dict[int, str]:
    """Some of Tensor's methods go by another name than their function has."""
    return {id(member): name for name, member in vars(torch.Tensor).items()}
