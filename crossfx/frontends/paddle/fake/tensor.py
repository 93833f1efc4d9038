"""A tensor without data, on which Paddle's own Python code runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import paddle
from paddle.base import core
from paddle.base.dygraph.math_op_patch import TensorSize

from crossfx.errors import TraceError
from crossfx.frontends.common import scalars
from crossfx.frontends.paddle import bridge, numbers, routing
from crossfx.frontends.paddle.fake import layout
from crossfx.ir import dims
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.mutation import Cell
from crossfx.ir.nest import Function
from crossfx.ir.specs import TensorSpec


class Shape(paddle.Size):
    """A `paddle.Size` with symbolic sizes. That class's own methods take only plain integers."""

    def __new__(cls, sizes: Iterable[Any] = ()) -> Shape:
        return super().__new__(cls)

    def __init__(self, sizes: Iterable[Any] = ()) -> None:
        list.extend(self, sizes)

    def numel(self) -> Any:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = list.__getitem__(self, index)
        return Shape(item) if isinstance(index, slice) else item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and [*self] == [*other]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __add__(self, other: object) -> Any:
        return Shape([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: object) -> Any:
        return Shape([*other, *self]) if isinstance(other, list | tuple) else NotImplemented

    def __mul__(self, count: Any) -> Shape:
        return Shape([*self] * count)

    __rmul__ = __mul__

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, ([*self],)

    def __repr__(self) -> str:
        return f"paddle.Size({[*self]})"


class SymbolicSize(numbers.SymbolicScalar):
    """``x.size``: the number of elements, which can also be called as in Torch."""

    def __init__(self, dim: dims.SymDim, shape: Shape) -> None:
        super().__init__(dim)
        self._shape = shape

    def __call__(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else self._shape[dim]


def handler() -> routing.Handler:
    found = routing.current()
    if found is None:
        raise TraceError(
            "a traced tensor was used in another thread, or after its trace had ended. "
            "Compute in the thread that calls trace(), and return what you need from forward."
        )
    return found


def routed_member(tensor: object, name: str) -> Any:
    """A member of `paddle.Tensor` on a stand-in, answered by this thread's handler."""
    member = None if name.startswith("__") else routing.tensor_member(name)
    if member is None:
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")
    if callable(member):
        return lambda *args, **kwargs: handler().call_method(name, (tensor, *args), kwargs)
    return handler().get_attribute(tensor, name)


class SymbolicTensor:
    """`cell` holds its value. `strided` is its layout in memory, where that is known.

    `aliases` are itself and those joined to it by ``detach``, which share even their shape.
    """

    __array_ufunc__ = None
    name = "symbolic_tensor"
    persistable = False
    type = core.VarDesc.VarType.DENSE_TENSOR

    def __init__(self, cell: Cell, stop_gradient: bool = True) -> None:
        self.cell = cell
        self.stop_gradient = stop_gradient
        self.is_always_contiguous = True
        self.aliases = [self]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return paddle.Tensor

    @functools.cached_property
    def strided(self) -> np.ndarray | None:
        return layout.contiguous(self.spec)

    @property
    def is_known_to_be_strided(self) -> bool:
        """Whether it is not contiguous, at the example's sizes."""
        is_known = not self.is_always_contiguous and self.strided is not None
        return is_known and not self.strided.flags.c_contiguous  # type: ignore[union-attr]

    @property
    def spec(self) -> TensorSpec:
        return self.cell.initial.spec

    @property
    def shape(self) -> Any:
        spec = self.spec
        return paddle.Size(spec.shape) if spec.is_static else Shape(map(numbers.wrap, spec.shape))

    @property
    def size(self) -> Any:
        size = self.spec.size
        if isinstance(size, dims.SymDim):
            return SymbolicSize(size, self.shape)
        return TensorSize([scalars.specialise(dim) for dim in self.spec.shape])

    @property
    def dtype(self) -> Any:
        return bridge.paddle_dtype(self.spec.dtype)

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    @property
    def place(self) -> Any:
        place = core.Place()
        place.set_place(paddle.framework._current_expected_place())
        return place

    def read(self) -> Value:
        return self.cell.read()

    def aliased(
        self, select: Callable[[Value], Value], value: Value | None = None
    ) -> SymbolicTensor:
        """A tensor that shares this one's memory."""
        whole = self.read()
        value = select(whole) if value is None else value
        view = SymbolicTensor(self.cell.view(select, value), self.stop_gradient)
        view.strided = layout.after(self.strided, whole, value)
        view.is_always_contiguous = self.is_always_contiguous and layout.is_reshape(whole, value)
        return view

    def rebind(self, other: SymbolicTensor) -> None:
        """What ``reshape_`` and the like do: other views of the memory are unaffected."""
        for alias in self.aliases:
            alias.cell, alias.strided = other.cell, other.strided
            alias.is_always_contiguous = other.is_always_contiguous

    def __getattr__(self, name: str) -> Any:
        return routed_member(self, name)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-D tensor")
        return scalars.specialise(self.spec.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))  # type: ignore[index]

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Tensor({self.spec})"


def _install_special_methods() -> None:
    arithmetic = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
    bitwise = ("and", "or", "xor", "lshift", "rshift")
    others = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert")
    protocols = ("getitem", "setitem", "bool", "int", "index", "float", "array", "deepcopy")
    reflected = [f"r{name}" for name in (*arithmetic, *bitwise)]
    for name in (*arithmetic, *bitwise, *reflected, *others, *protocols):
        if routing.tensor_member(f"__{name}__") is not None:
            setattr(SymbolicTensor, f"__{name}__", _special_method(f"__{name}__"))


def _special_method(name: str) -> Function:
    return lambda *args, **kwargs: handler().call_method(name, args, kwargs)


_install_special_methods()
