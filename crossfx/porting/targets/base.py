"""What the generator asks of a target: two tables of rules, and a few words of its dialect."""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

import attrs
import numpy as np

from crossfx.ir import dtypes
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.canonical.op import OPS
from crossfx.ir.dims import Dim
from crossfx.porting.syntax.terms import Constant, Statement, Term, Tree, Var, call, expr, term

Result = TypeVar("Result")


@attrs.frozen
class InPlace:
    """The spelling of an op that writes into a tensor, which is then its result."""

    statements: Sequence[Statement]
    result: Var


Spelling = Term | InPlace


@attrs.frozen
class LayerWeight:
    """How a built-in layer keeps one of the original's weights.

    One that `is_zero` has no counterpart in the original, and takes only its dtype from `var`.
    """

    var: Var
    transposed: bool = False
    shape: tuple[Dim, ...] | None = None
    is_zero: bool = False

    def convert(self, array: np.ndarray) -> np.ndarray:
        array = array.T if self.transposed else array
        shape = array.shape if self.shape is None else tuple(map(int, self.shape))
        return np.zeros(shape, array.dtype) if self.is_zero else array.reshape(shape)


@attrs.frozen
class Layer:
    """A call of one of the target's own layers.

    `weights` go by their names in that layer. `result` is what to make of the call's value. A
    layer `is_required` if no function does the same. `pattern` is as for a `Statement`.
    """

    constructor: Tree
    inputs: tuple[Term, ...]
    weights: Mapping[str, LayerWeight] = attrs.Factory(dict)
    result: Callable[[Term], Term] = lambda value: value
    is_required: bool = False
    pattern: str = ""


class Rules(dict[str, Callable[..., Result | None]], Generic[Result]):
    """Rules by op. Each takes the target, the operands and the attributes, and may give None."""

    def apply(
        self, op: str, target: Target, operands: Sequence[object], attributes: Mapping[str, object]
    ) -> Result | None:
        """None if there is no rule, or if it does not name an attribute that is not the default."""
        rule = self.get(op)
        if rule is None:
            return None
        named = _keywords_of(rule)
        others = {name for name in attributes if named is not None and name not in named}
        if any(attributes[name] != OPS[op].signature.parameters[name].default for name in others):
            return None
        return rule(target, *operands, **{k: v for k, v in attributes.items() if k not in others})


@functools.cache
def _keywords_of(rule: Callable[..., object]) -> Collection[str] | None:
    """None for a rule that takes any."""
    parameters = inspect.signature(rule).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else parameters


class Target(abc.ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    # The "d" of Conv2d.
    suffix: ClassVar[str]
    # Torch's names for things, where the target has others.
    synonyms: ClassVar[Mapping[str, str]] = {}
    # The attributes of a module, which a member must not hide.
    reserved: ClassVar[frozenset[str]]
    # For each name that code may use, its import or its definition.
    imports: ClassVar[Mapping[str, str]]
    helpers: ClassVar[Mapping[str, str]]
    # The lines of ``load`` that put the file `path` into `model`.
    load_weights: ClassVar[str]
    functions: ClassVar[Rules[Spelling]]
    layers: ClassVar[Rules[Layer]]

    def word(self, torch_name: str) -> str:
        """The target's name for a class, a function or a keyword of Torch's."""
        return self.synonyms.get(torch_name, torch_name)

    def function(
        self, op: str, operands: Sequence[object], attributes: Mapping[str, object]
    ) -> Spelling | None:
        return self.functions.apply(op, self, operands, attributes)

    def expression(self, op: str, *operands: object, **attributes: object) -> Term:
        """For an op that every target spells as one."""
        spelling = self.function(op, operands, attributes)
        assert spelling is not None and not isinstance(spelling, InPlace), op
        return spelling

    def layer(
        self,
        op: str,
        operands: Sequence[object],
        attributes: Mapping[str, object],
        weights: Mapping[Var, Weight],
    ) -> Layer | None:
        """The built-in layer for a call, provided that what it would store are weights."""
        layer = self.layers.apply(op, self, operands, attributes)
        if layer is None or not layer.weights:
            return layer
        stored = [entry.var for entry in layer.weights.values()]
        kinds = {var.dtype for var in stored}
        if not all(var in weights for var in stored) or len(kinds) > 1:
            return None
        if any(weights[var].role != "parameter" for var in stored) and not layer.is_required:
            return None
        if kinds != {"float32"}:
            constructor = call("{}.to", layer.constructor, dtype=self.dtype(kinds.pop()))
            return attrs.evolve(layer, constructor=constructor)
        return layer

    def axis(self, x: Var, axis: int) -> int:
        """The last axis is counted from the end, as is usual."""
        return -1 if axis == x.ndim - 1 and x.ndim > 1 else axis

    def axes(self, x: Var, axes: Iterable[int]) -> object:
        chosen = list(axes)
        return self.axis(x, chosen[0]) if len(chosen) == 1 else self.integers(chosen)

    def along(self, axis: object) -> dict[str, object]:
        return {self.word("dim"): axis}

    def number(self, value: object, dtype: str) -> Term:
        """A scalar operand beside a tensor of `dtype`."""
        if isinstance(value, float) and dtype in dtypes.FLOATS:
            limits = dtypes.finfo(dtype)
            for name in ("min", "max"):
                if value == float(getattr(limits, name)):
                    return expr(f"{self.name}.finfo({{}}).{name}", self.dtype(dtype))
            if value.is_integer() and abs(value) < 1e6 and str(value) != "-0.0":
                return Constant(int(value), "factor")
        return term(value, "factor")

    @abc.abstractmethod
    def dtype(self, name: str) -> Term: ...

    @abc.abstractmethod
    def integers(self, values: Iterable[object], hint: str = "") -> Term:
        """A shape or several axes, in the container that the target's users write."""

    @abc.abstractmethod
    def sizes(self, shape: Sequence[Dim]) -> Sequence[Term]:
        """The arguments of a method such as ``reshape``."""

    @abc.abstractmethod
    def cast(self, x: Term, dtype: str) -> Term: ...

    @abc.abstractmethod
    def create(self, function: str, *args: object, dtype: str, default: str = "float32") -> Term:
        """A call that makes a tensor, which is of the `default` dtype unless told otherwise."""

    @abc.abstractmethod
    def has_bias(self, bias: Var | None) -> dict[str, object]:
        """The keyword that tells a layer whether it has a bias."""

    @abc.abstractmethod
    def affine(
        self, weight: Var | None, bias: Var | None, keyword: str = "affine", is_usual: bool = True
    ) -> dict[str, object] | None:
        """The keywords that tell a norm which of the two it has, if it can have just those.

        Torch has one `keyword` for both, and `is_usual` is its default.
        """

    def tensor(self, values: object, dtype: str) -> Term:
        """A tensor with the numbers in some nested lists."""
        default = dtype if dtype in ("float32", "int64", "bool") else ""
        return self.create(self.word("tensor"), values, dtype=dtype, default=default)

    @abc.abstractmethod
    def parameter(self, shape: Sequence[Dim], dtype: str, fill: int | None) -> Term:
        """A new parameter, which is random unless it has a `fill`."""

    @abc.abstractmethod
    def freeze(self, member: Term, is_module: bool) -> Statement: ...

    @abc.abstractmethod
    def overwrite(self, tensor: Term, value: Term) -> Term: ...

    def full(self, shape: Sequence[Dim], value: object, dtype: str) -> Term:
        sizes = self.integers(shape, "size")
        if value in (0, 1):
            return self.create("ones" if value else "zeros", sizes, dtype=dtype)
        if isinstance(value, dtypes.Scalar):
            value = dtypes.coerce(value, dtype)
        fill = self.number(value, dtype)
        # Torch takes the dtype from the number.
        is_whole = isinstance(fill, Constant) and isinstance(fill.value, int)
        if is_whole and isinstance(value, float):
            fill = Constant(value, "value")
        default = "float32" if isinstance(value, float) else ""
        return self.create("full", sizes, fill, dtype=dtype, default=default)
