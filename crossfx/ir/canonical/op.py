"""What a canonical op is, and the three ways to define one.

An op's positional parameters are its operands: tensors, tuples of tensors, or None where one is
optional. Its keyword-only parameters are its attributes. Those named `axis` and `axes` count in the
first operand, and may be given as negative; ``axes=None`` means all of them.
"""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, Protocol, TypeVar

import attrs

from crossfx.errors import ShapeError
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.nest import Arguments, Function, Keywords, Nest
from crossfx.ir.node import Node
from crossfx.ir.specs import Spec, TensorSpec

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
AnyOp = TypeVar("AnyOp", bound="Op")

# The ops that a saved graph can name. A backend's own ops are not among them.
OPS: dict[str, Op] = {}


class Family(enum.StrEnum):
    """The module of `ir.ops` that defines an op. Rules for the op are in modules of that name."""

    ACTIVATION = enum.auto()
    ATTENTION = enum.auto()
    CONTROL = enum.auto()
    CONV_POOL = enum.auto()
    CREATION = enum.auto()
    DETECTION = enum.auto()
    ELEMENTWISE = enum.auto()
    INDEXING = enum.auto()
    LINALG = enum.auto()
    LOSS = enum.auto()
    NORM = enum.auto()
    RECURRENT = enum.auto()
    REDUCTION = enum.auto()
    RESIZE = enum.auto()
    SELECTION = enum.auto()
    SHAPE = enum.auto()
    SUPPRESSION = enum.auto()
    TRAINING = enum.auto()
    OTHER = enum.auto()  # Such as a backend's own op.

    @classmethod
    def _missing_(cls, value: object) -> Family:
        return cls.OTHER


class Trait(enum.Flag):
    """What passes and tools may assume of an op without knowing it by name."""

    NONE = 0
    # It only moves data, to places that its attributes decide, and can be run backward.
    MOVES_DATA = enum.auto()
    # Its result is a strided view of its operand, in which no element occurs twice.
    STRIDED_VIEW = enum.auto()
    # It only changes the layout: its result holds every value of its operand, and no other.
    LAYOUT_ONLY = enum.auto()


@attrs.frozen(eq=False, repr=False)
class Op(Generic[P, R]):
    """Calling an op checks its arguments and adds a node to the ambient Builder."""

    name: str
    family: Family = attrs.field(converter=Family)
    signature: inspect.Signature
    traits: Trait = attrs.field(default=Trait.NONE, kw_only=True)

    def infer(self, *operands: object, **attributes: object) -> Spec:
        """The spec of the result, from the specs of the operands. Raises ShapeError."""
        raise NotImplementedError

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        operands, attributes = self._bind(args, kwargs)
        return self._emit(operands, attributes, self.infer(*specs_of(operands), **attributes))

    def _emit(self, operands: Arguments, attributes: Keywords, spec: Spec) -> Nest:
        return Builder.current().emit(self, operands, attributes, spec)

    def __repr__(self) -> str:
        return self.name

    def _bind(self, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords]:
        """Every argument spelled out, in order, and lists as tuples: equal calls look equal."""
        further, named = _defaults(self, len(args), tuple(kwargs))
        operands = _frozen([*args, *(kwargs.get(name, x) for name, x in further.items())])
        attributes = {name: _frozen(kwargs.get(name, x)) for name, x in named.items()}
        if "axis" in attributes or "axes" in attributes:
            rank = nest.leaves(operands, Value)[0].ndim
            if "axis" in attributes:
                attributes["axis"] = normalise_axis(attributes["axis"], rank)
            else:
                axes = range(rank) if attributes["axes"] is None else attributes["axes"]
                attributes["axes"] = tuple(sorted({normalise_axis(axis, rank) for axis in axes}))
        return operands, attributes


@functools.lru_cache(maxsize=4096)
def _defaults(op: Op, count: int, names: tuple[str, ...]) -> tuple[Keywords, Keywords]:
    """Of the operands after the first `count`, and of the attributes. Checks such a call."""
    op.signature.bind(*range(count), **dict.fromkeys(names))
    parameters = op.signature.parameters.values()
    operands = [p for p in parameters if p.kind < p.VAR_POSITIONAL][count:]
    attributes = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    return {p.name: p.default for p in operands}, {p.name: p.default for p in attributes}


@attrs.frozen(eq=False, repr=False)
class Primitive(Op[P, R]):
    """An op that every backend implements.

    `simplify` returns the result of a call that needs no node, such as a reshape to the same
    shape, and otherwise None.
    """

    rule: Callable[..., Spec]
    numpy: Callable[..., Any]
    simplify: Callable[..., Value | None] | None = None

    def infer(self, *operands: object, **attributes: object) -> Spec:
        try:
            return self.rule(*operands, **attributes)
        except ShapeError as error:
            given = ", ".join(map(str, nest.leaves(operands)))
            raise ShapeError(f"{self.name}({given}): {error}") from None

    def _emit(self, operands: Arguments, attributes: Keywords, spec: Spec) -> Nest:
        simpler = self.simplify(spec, *operands, **attributes) if self.simplify else None
        return super()._emit(operands, attributes, spec) if simpler is None else simpler


class Body(Protocol[T]):
    """A graph that an op holds, as a function from its inputs to its outputs."""

    def __call__(self, *inputs: T) -> tuple[T, ...]: ...


@attrs.frozen(eq=False, repr=False)
class HigherOrder(Primitive[P, tuple[Value, ...]]):
    """A primitive with graphs among its attributes, such as the arms of a cond.

    `numpy` and `trace` take the op's own arguments, but with a `Body` for each graph. The first
    runs the bodies on arrays. The second calls them on Values, and adds the op with what they made.
    """

    trace: Callable[..., tuple[Value, ...]] = attrs.field(kw_only=True)


@attrs.frozen(eq=False, repr=False)
class Composite(Op[P, R]):
    """An op defined by one function over Values: its shape rule, reference and fallback lowering.

    ``op.expand(*values, **attributes)`` adds the nodes of the definition instead of the op's own.
    """

    expand: Callable[P, R]

    def infer(self, *operands: object, **attributes: object) -> Spec:
        return self.definition(operands, attributes).output_node.spec

    def definition(self, operands: Sequence[Any], attributes: Mapping[str, Any]) -> CanonicalGraph:
        """The expansion as a graph with one input for each TensorSpec in `operands`."""
        call = _CompositeCall(self, tuple(operands), dict(attributes))
        if call.is_static:
            return _expand_static(call)
        shapes = dims.ShapeEnv.current()
        graph = _expand_symbolic(call, tuple(shapes.examples.items()))
        for guard in graph.shapes.guards:
            shapes.require(guard)
        return graph


@attrs.frozen
class _CompositeCall:
    """A cache key. It compares by text, since 1 == 1.0 == True and 0.0 == -0.0."""

    op: Composite
    operands: Arguments = attrs.field(eq=False)
    attributes: Keywords = attrs.field(eq=False)
    text: str = attrs.field(init=False)

    @text.default
    def _spell(self) -> str:
        return repr((self.operands, self.attributes))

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
def _expand_static(call: _CompositeCall) -> CanonicalGraph:
    return call.expand(dims.ShapeEnv())


@functools.lru_cache(maxsize=512)
def _expand_symbolic(call: _CompositeCall, examples: tuple[tuple[str, int], ...]) -> CanonicalGraph:
    return call.expand(dims.ShapeEnv(dict(examples)))


def register(op: AnyOp) -> AnyOp:
    if OPS.setdefault(op.name, op) is not op:
        raise ValueError(f"two ops are named {op.name}")
    return op


def primitive(
    numpy: Callable[..., object],
    simplify: Callable[..., Value | None] | None = None,
    traits: Trait = Trait.NONE,
) -> Callable[[Callable[P, TensorSpec]], Primitive[P, Value]]:
    """Define a primitive by decorating its shape rule, whose tensor operands are `Shaped`."""
    return lambda rule: register(Primitive(*_heading(rule), rule, numpy, simplify, traits=traits))


def higher_order(
    numpy: Callable[..., object], trace: Callable[..., tuple[Value, ...]]
) -> Callable[[Callable[P, tuple[TensorSpec, ...]]], HigherOrder[P]]:
    """Define an op with bodies by decorating its shape rule."""
    return lambda rule: register(HigherOrder(*_heading(rule), rule, numpy, trace=trace))


def composite(definition: Callable[P, R]) -> Composite[P, R]:
    """Define a composite by decorating its definition."""
    return register(Composite(*_heading(definition), definition))


def _heading(function: Callable[..., object]) -> tuple[str, str, inspect.Signature]:
    """An op is named after its function, and its family after the module of that."""
    return function.__name__.rstrip("_"), family_of(function), inspect.signature(function)


def has_trait(node: Node, trait: Trait) -> bool:
    return isinstance(node.target, Op) and trait in node.target.traits


def in_float32(definition: Callable[P, R]) -> Callable[P, R]:
    """Make a definition work on half-precision operands in float32, and round once at the end.

    Floating-point results take the dtype of the first operand.
    """

    @functools.wraps(definition)
    def widened(*operands: P.args, **attributes: P.kwargs) -> R:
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


def require(condition: object, complaint: str) -> None:
    """For shape rules. A condition on symbolic dims becomes a guard."""
    if not dims.expect(condition):
        raise ShapeError(complaint)


def normalise_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} in {rank} dimensions")
    return axis % rank


def specs_of(operands: object) -> Nest:
    return nest.map_leaves(lambda value: value.spec, operands, Value)


def family_of(function: Function) -> str:
    return function.__module__.rpartition(".")[2]


def _frozen(value: object) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple, range)) else value
