"""A tensor with a shape and no data."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs
import torch
from torch.overrides import handle_torch_function

from crossfx.frontends.common import scalars
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.layout import Layout
from crossfx.frontends.torch.fake.near_aliases import AliasSet
from crossfx.frontends.torch.internals import FakeTensor, OpOverload
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.canonical.mutation import Cell
from crossfx.ir.dims import Shape, SymDim
from crossfx.ir.nest import Arguments, Function
from crossfx.ir.specs import TensorSpec
from crossfx.ir.written.operators import BINARY_OPERATORS

if TYPE_CHECKING:
    from crossfx.frontends.torch.fake.tape import Tape

aten = torch.ops.aten

OUTSIDE_ROLES = ("input", "parameter", "buffer", "constant")


@attrs.define(eq=False)
class Storage:
    """The memory that a tensor shares with its views. `base` is the tensor that it was made for.

    `role` is empty for a computed tensor. For one that comes from outside it is "input",
    "parameter", "buffer", "constant", "literal" or "intercepted", and `data` is its real value.
    """

    tape: Tape
    role: str = ""
    name: str = ""
    data: torch.Tensor | None = None
    writes: int = 0
    base: Fake = attrs.field(init=False)


class Fake(FakeTensor):
    """Libraries skip their checks of a tensor's data when they see a FakeTensor, hence the base.

    `dims` may be symbolic, and `example` is the layout at the example's sizes. While a canonical
    graph is being built, `cell` holds the value.
    """

    example: Layout
    dims: Shape
    storage: Storage
    cell: Cell
    real_device: torch.device
    alias_set: AliasSet
    aliases: list[Fake]

    fake_mode = constant = real_tensor = None
    device, layout, is_mkldnn = torch.Tensor.device, torch.Tensor.layout, torch.Tensor.is_mkldnn
    to_dense = torch.Tensor.to_dense

    def __new__(
        cls, example: Layout, shape: Shape, storage: Storage, cell: object, device: torch.device
    ) -> Fake:
        is_static = all(type(size) is int for size in shape)
        fake = internals.make_wrapper_subclass(
            cls,
            example.shape,
            strides=example.strides,
            storage_offset=example.offset,
            dtype=example.dtype,
            device=device,
            dispatch_sizes_strides_policy=None if is_static else "sizes",
        )
        fake.example, fake.dims, fake.storage, fake.cell = example, shape, storage, cell
        fake.real_device = fake._fake_device = device
        fake.alias_set, fake.aliases = AliasSet(), []
        if not hasattr(storage, "base"):
            storage.base = fake
        return fake

    def __init__(self, *args: object) -> None:
        """FakeTensor's own would expect a FakeTensorMode."""

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.dims, dtypes.name_of(self.example.dtype))

    def alias(self) -> Fake:
        """Another object for the same tensor."""
        alias = self._new_object()
        self.aliases = alias.aliases = self.aliases or [self]
        self.aliases.append(alias)
        return alias

    def rebind(self, other: Fake) -> None:
        """Take on the shape and the storage of `other`, as ``unsqueeze_`` and ``resize_`` do."""
        for fake in self.aliases or [self]:
            if fake.storage.base is fake:
                fake.storage.base = fake._new_object()
            with internals.DisableTorchDispatch():
                fake.data = other
            fake.example, fake.dims, fake.alias_set = other.example, other.dims, other.alias_set
            fake.storage, fake.cell = other.storage, other.cell
            fake.storage.tape.note_alias(fake, other)

    @property
    def is_from_outside(self) -> bool:
        """Whether this is an input or a weight itself, and not a view of one."""
        is_base = any(fake is self.storage.base for fake in self.aliases or [self])
        return is_base and self.storage.role in OUTSIDE_ROLES

    def _new_object(self) -> Fake:
        alias = Fake(self.example, self.dims, self.storage, self.cell, self.real_device)
        alias.alias_set = self.alias_set
        self.storage.tape.note_alias(alias, self)
        return alias

    def tolist(self) -> Any:
        return torch.Tensor.tolist(self._readable())

    def numpy(self, *, force: bool = False) -> Any:
        return torch.Tensor.numpy(self._readable(), force=force)

    def apply_(self, function: Callable[[Any], Any]) -> Any:
        return torch.Tensor.apply_(self._readable(), function)

    def _readable(self) -> torch.Tensor:
        """Itself while a trace answers for it, and afterwards its value, as a cache needs."""
        return self if internals.is_function_mode_on() else outlived_value(self)

    def __repr__(self) -> str:
        return f"<traced tensor {self.spec}>"

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    @classmethod
    def __torch_dispatch__(
        cls, op: OpOverload, types: object, args: Arguments = (), kwargs: Any = None
    ) -> Any:
        """Reached by a tensor that outlives its trace, as in a cache that the model keeps."""
        if op in QUERIES:
            return QUERIES[op](*args)
        args, kwargs = nest.map_leaves(outlived_value, (args, kwargs or {}), Fake)
        return op(*args, **kwargs)


def example_of(leaf: object) -> Any:
    """A tensor's layout, or a number's value, at the example's sizes."""
    return leaf.example if isinstance(leaf, Fake) else scalars.example(numbers.from_symint(leaf))


def sizes_in(value: nest.Nest) -> list[SymDim]:
    """The symbolic sizes of the fake tensors in a nest, and those that it holds as numbers."""
    shapes = [fake.dims for fake in nest.leaves(value, Fake)]
    return nest.leaves((shapes, nest.map_leaves(numbers.from_symint, value)), SymDim)


def canonical_spec(shape: Shape, dtype: torch.dtype) -> TensorSpec:
    """A complex tensor is lowered as a real one, with a last axis for its two parts."""
    return TensorSpec((*shape, 2) if dtype.is_complex else shape, dtypes.name_of(dtype.to_real()))


def outlived_value(fake: Fake) -> torch.Tensor:
    return fake.storage.tape.outlived_value(fake)


def _specialised(answer: Callable[[torch.Tensor], Any]) -> Callable[[Fake], Any]:
    def query(fake: Fake) -> Any:
        for size in fake.dims:
            scalars.specialise(size)
        return answer(fake.example.meta_tensor())

    return query


def _is_contiguous(fake: Fake, memory_format: object = torch.contiguous_format) -> bool:
    return fake.example.meta_tensor().is_contiguous(memory_format=memory_format)


# What C++ asks of a tensor with symbolic sizes. Strides come from the example without a guard,
# since C++ uses them only to select among code paths that give the same values.
QUERIES: dict[Any, Callable[..., Any]] = {
    aten.dim.default: lambda fake: len(fake.dims),
    aten.sym_size.default: lambda fake: [numbers.to_symint(size) for size in fake.dims],
    aten.sym_numel.default: lambda fake: numbers.to_symint(dims.product(fake.dims)),
    aten.size.default: _specialised(lambda tensor: list(tensor.shape)),
    aten.numel.default: _specialised(torch.Tensor.numel),
    aten.stride.default: lambda fake: list(fake.example.strides),
    aten.sym_stride.default: lambda fake: list(fake.example.strides),
    aten.storage_offset.default: lambda fake: fake.example.offset,
    aten.sym_storage_offset.default: lambda fake: fake.example.offset,
    aten.is_contiguous.default: _is_contiguous,
    aten.is_contiguous.memory_format: _is_contiguous,
    aten.sym_is_contiguous.default: _is_contiguous,
    aten.is_strides_like_format.default: lambda fake, memory_format: False,
    aten.is_non_overlapping_and_dense.default: _is_contiguous,
}


def _route_operator(method: str, function: Function, reflected: bool = False) -> None:
    """Show a tracer ``x + y`` as `operator.add`, as torch.fx does, and not as ``x.add(y)``."""
    plain: Any = getattr(torch.Tensor, method, None)

    def routed(*operands: object) -> Any:
        if not internals.is_function_mode_on():
            return plain(*operands)
        return handle_torch_function(function, (), *(operands[::-1] if reflected else operands))

    if plain is not None:
        setattr(Fake, method, routed)


for _name in (*BINARY_OPERATORS, "eq", "ne", "lt", "le", "gt", "ge", "neg", "invert"):
    _route_operator(f"__{_name}__", getattr(operator, f"__{_name}__"))
for _name in BINARY_OPERATORS:
    _route_operator(f"__i{_name}__", getattr(operator, f"__i{_name}__"))
    _route_operator(f"__r{_name}__", getattr(operator, f"__{_name}__"), reflected=True)
