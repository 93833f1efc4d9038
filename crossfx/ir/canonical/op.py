"""What a canonical op is, and the two ways to define one.

An op's positional parameters are its operands: tensors, tuples of tensors, or None where one is
optional. Its keyword-only parameters are its attributes. Those named `axis` and `axes` count in the
first operand, and may be given as negative; ``axes=None`` means all of them.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from crossfx.errors import ShapeError
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.specs import Spec, TensorSpec

OPS: dict[str, Op] = {}


@attrs.frozen(eq=False, repr=False)
class Op:
    """Calling an op checks its arguments and adds a node to the ambient Builder."""

    name: str
    family: str
    signature: inspect.Signature

    def __attrs_post_init__(self) -> None:
        OPS[self.name] = self

    def infer(self, *operands: Any, **attributes: Any) -> Spec:
        """The spec of the result, from the specs of the operands. Raises ShapeError."""
        raise NotImplementedError

    def __call__(self, *operands: Any, **attributes: Any) -> Any:
        operands, attributes = self._bind(operands, attributes)
        spec = self.infer(*specs_of(operands), **attributes)
        return Builder.current().emit(self, operands, attributes, spec)

    def __repr__(self) -> str:
        return self.name

    def _bind(
        self, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Every argument spelled out, in order, and lists as tuples: equal calls look equal."""
        bound = self.signature.bind(*_frozen(operands), **attributes)
        bound.apply_defaults()
        attributes = {name: _frozen(value) for name, value in bound.kwargs.items()}
        if "axis" in attributes or "axes" in attributes:
            rank = nest.leaves(bound.args, Value)[0].ndim
            if "axis" in attributes:
                attributes["axis"] = normalise_axis(attributes["axis"], rank)
            else:
                axes = range(rank) if attributes["axes"] is None else attributes["axes"]
                attributes["axes"] = tuple(sorted({normalise_axis(axis, rank) for axis in axes}))
        return bound.args, attributes


@attrs.frozen(eq=False, repr=False)
class Primitive(Op):
    """An op that every backend implements.

    `simplify` returns the result of a call that needs no node, such as a reshape to the same
    shape, and otherwise None.
    """

    rule: Callable[..., Spec]
    numpy: Callable[..., Any]
    simplify: Callable[..., Value | None] | None = None

    def infer(self, *operands: Any, **attributes: Any) -> Spec:
        try:
            return self.rule(*operands, **attributes)
        except ShapeError as error:
            given = ", ".join(map(str, nest.leaves(operands)))
            raise ShapeError(f"{self.name}({given}): {error}") from None

    def __call__(self, *operands: Any, **attributes: Any) -> Any:
        operands, attributes = self._bind(operands, attributes)
        spec = self.infer(*specs_of(operands), **attributes)
        simpler = self.simplify(spec, *operands, **attributes) if self.simplify else None
        if simpler is not None:
            return simpler
        return Builder.current().emit(self, operands, attributes, spec)


@attrs.frozen(eq=False, repr=False)
class Composite(Op):
    """An op defined by one function over Values: its shape rule, reference and fallback lowering.

    ``op.expand(*values, **attributes)`` adds the nodes of the definition instead of the op's own.
    """

    expand: Callable[..., Any]

    def infer(self, *operands: Any, **attributes: Any) -> Spec:
        return self.definition(operands, attributes).output_node.spec

    def definition(self, operands: Sequence[Any], attributes: Mapping[str, Any]) -> CanonicalGraph:
        """The expansion as a graph with one input for each TensorSpec in `operands`."""
        call = _Call(self, tuple(operands), dict(attributes))
        if call.is_static:
            return _expand_static(call)
        shapes = dims.ShapeEnv.current()
        graph = _expand_symbolic(call, tuple(shapes.examples.items()))
        for guard in graph.shapes.guards:
            shapes.require(guard)
        return graph


@attrs.frozen
class _Call:
    """A cache key. It compares by text, since 1 == 1.0 == True and 0.0 == -0.0."""

    op: Composite
    operands: tuple[Any, ...] = attrs.field(eq=repr)
    attributes: dict[str, Any] = attrs.field(eq=repr)

    @property
    def is_static(self) -> bool:
        return not any(
            not leaf.is_static if isinstance(leaf, TensorSpec) else isinstance(leaf, dims.SymDim)
            for leaf in nest.leaves((self.operands, self.attributes))
        )

    def expand(self, shapes: dims.ShapeEnv) -> CanonicalGraph:
        with Builder(shapes) as builder:
            values = nest.map_leaves(lambda s: builder.input("x", s), self.operands, TensorSpec)
            return builder.finish(self.op.expand(*values, **self.attributes))


@functools.lru_cache(maxsize=2048)
def _expand_static(call: _Call) -> CanonicalGraph:
    return call.expand(dims.ShapeEnv())


@functools.lru_cache(maxsize=512)
def _expand_symbolic(call: _Call, examples: tuple[tuple[str, int], ...]) -> CanonicalGraph:
    return call.expand(dims.ShapeEnv(dict(examples)))


def primitive(
    numpy: Callable[..., Any], simplify: Callable[..., Value | None] | None = None
) -> Callable[[Callable[..., Spec]], Primitive]:
    """Define a primitive by decorating its shape rule. The module's name is its family."""

    def define(rule: Callable[..., Spec]) -> Primitive:
        name = rule.__name__.rstrip("_")
        return Primitive(name, family_of(rule), inspect.signature(rule), rule, numpy, simplify)

    return define


def composite(definition: Callable[..., Any]) -> Composite:
    """Define a composite by decorating its definition. The module's name is its family."""
    name = definition.__name__.rstrip("_")
    return Composite(name, family_of(definition), inspect.signature(definition), definition)


def in_float32(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Make a definition work on half-precision operands in float32, and round once at the end.

    Floating-point results take the dtype of the first operand.
    """

    @functools.wraps(definition)
    def widened(*operands: Any, **attributes: Any) -> Any:
        def cast(value: Value, dtype: str) -> Value:
            return OPS["cast"](value, dtype=dtype)

        dtype = nest.leaves(operands, Value)[0].dtype
        wide = nest.map_leaves(lambda x: cast(x, dtypes.widened(x.dtype)), operands, Value)
        result = definition(*wide, **attributes)
        if dtype not in dtypes.HALVES:
            return result
        return nest.map_leaves(
            lambda y: cast(y, dtype) if y.dtype == "float32" else y, result, Value
        )

    return widened


def require(condition: Any, complaint: str) -> None:
    """For shape rules. A condition on symbolic dims becomes a guard."""
    if not condition:
        raise ShapeError(complaint)


def normalise_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} in {rank} dimensions")
    return axis % rank


def specs_of(operands: Any) -> Any:
    return nest.map_leaves(lambda value: value.spec, operands, Value)


def family_of(function: Callable[..., Any]) -> str:
    return function.__module__.rpartition(".")[2]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple | range) else value
