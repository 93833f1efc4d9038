"""What a rule builds Relax with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, te, tirx
from tvm.sym import Analyzer
from tvm.te import Tensor

from crossfx.backends.relax import scalar
from crossfx.ir import dims, nest
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque
from crossfx.ir.canonical.op import Op
from crossfx.ir.dims import Condition, Dim, SymDim
from crossfx.ir.dtypes import Scalar
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node
from crossfx.ir.source import Origin
from crossfx.ir.specs import TensorSpec, tensor_specs


def _floor_divide(left: Any, right: Any) -> Any:
    # A size of 0 in a divisor would otherwise end the process.
    if not isinstance(right, int):
        right = tirx.Select(tirx.EQ(right, _int64(0)), _int64(1), right)
    return tirx.floordiv(_int64(left), _int64(right))


_NEVER_FUSED = 8  # TVM's OpPatternKind::kOpaque
_DIM_FUNCTIONS = {
    "floordiv": _floor_divide,
    "min": lambda left, right: tirx.min(_int64(left), _int64(right)),
    "max": lambda left, right: tirx.max(_int64(left), _int64(right)),
}


class Emitter:
    """Appends bindings to the function being built. ``emit(expr)`` binds one and returns it.

    `node` is the canonical node being lowered, which may lie inside a composite's definition.
    `subject` is the node of `graph` that it belongs to.
    """

    node: Node
    subject: Node

    def __init__(
        self,
        builder: relax.BlockBuilder,
        graph: CanonicalGraph,
        origins: dict[str, tuple[Origin, ...]],
    ) -> None:
        self.builder = builder
        self.graph = graph
        self.messages: list[str] = []
        self.flags: list[relax.Var] = []
        self._origins = origins
        self._symbols: dict[str, tirx.Var] = {}
        self._dims: dict[Dim, tirx.Expr] = {}
        self._types: dict[TensorSpec, relax.TensorType] = {}
        self._kernels: dict[Any, Callable[[Sequence[relax.Var]], relax.Expr]] = {}
        self._functions: dict[int, tuple[tirx.PrimFunc, tvm.ir.GlobalVar]] = {}
        self._kernels_of_node = 0
        self._operands: tuple[Any, ...] | None = None

    def begin(self, node: Node, subject: Node) -> None:
        self.node, self.subject, self._kernels_of_node = node, subject, 0
        self._operands = None

    @property
    def _name(self) -> str:
        assert isinstance(self.node.target, Op | Opaque)
        return self.node.target.name

    def __call__(self, expr: relax.Expr) -> relax.Var:
        if isinstance(expr, relax.Var):
            return expr
        variable = self.builder.emit(expr, self.subject.name)
        self._origins[variable.name] = self.subject.origins
        return variable

    def require(self, flag: relax.Expr, message: str) -> None:
        """Make the run end in an error with `message` unless the boolean scalar `flag` is true."""
        self.flags.append(self(flag))
        self.messages.append(message)

    @property
    def symbols(self) -> list[tirx.Var]:
        """Those that the function has bound so far."""
        return list(self._symbols.values())

    def symbols_beside(self, tensors: Sequence[Tensor | tirx.Buffer]) -> list[tirx.Var]:
        """The node's symbols that are no axis of `tensors`, and so must be passed to its kernel."""
        axes = [size for tensor in tensors for size in tensor.shape]
        names = sorted(symbols_in((self.operands, self.node.spec, self.node.arguments[1])))
        symbols = self.shape([*map(dims.symbol, names)])
        return [symbol for symbol in symbols if not any(map(symbol.same_as, axes))]

    @property
    def spec(self) -> TensorSpec:
        """Of the node's result."""
        return self.node.tensor_spec

    @property
    def operands(self) -> tuple[Any, ...]:
        """The node's operands, with a spec for each tensor."""
        if self._operands is None:
            self._operands = nest.map_leaves(lambda used: used.spec, self.node.args, Node)
        return self._operands

    def dim(self, size: Dim) -> tirx.Expr:
        """The first type that has a symbol as an axis binds it: a parameter's, or a `conform`."""
        if size not in self._dims:
            for name in sorted(dims.symbols_of(size) - self._symbols.keys()):
                self._symbols[name] = tirx.Var(name, "int64")
            expression = _int64(dims.evaluate(size, self._symbols, _DIM_FUNCTIONS))
            # Relax checks a type against its own simplified one, and cannot prove that a form
            # such as n - min(1, n) equals that.
            is_piecewise = "min(" in str(size) or "max(" in str(size)
            self._dims[size] = Analyzer().simplify(expression) if is_piecewise else expression
        return self._dims[size]

    def shape(self, sizes: Sequence[Dim]) -> list[tirx.Expr]:
        return [self.dim(size) for size in sizes]

    def scalar(self, value: Scalar | SymDim, dtype: str) -> tirx.Expr:
        if isinstance(value, SymDim):
            return scalar.cast(scalar.opaque(self.dim(value)), dtype)
        return scalar.literal(value, dtype)

    def type_of(self, spec: TensorSpec) -> relax.TensorType:
        if spec not in self._types:
            self._types[spec] = relax.TensorType(self.shape(spec.shape), spec.dtype)
        return self._types[spec]

    def conform(self, expr: relax.Expr, spec: TensorSpec) -> relax.Var:
        """`expr` with the type that our shape rules give it, where Relax spells that otherwise."""
        value, expected = self(expr), self.type_of(spec)
        if tvm_ffi.structural_equal(value.ty, expected):
            return value
        return self.builder.match_cast(value, expected, self.subject.name)

    def te(self, compute: Callable[..., Tensor], *tensors: relax.Expr, name: str = "") -> relax.Var:
        """Call a kernel written in tensor expressions, which may use `dim` and `shape` freely.

        `compute` runs once for all the nodes with this op, operand specs and attributes.
        """
        values = [self(tensor) for tensor in tensors]
        self._kernels_of_node += 1
        node = self.node
        key = (node.target, repr((self.operands, node.arguments[1])), self._kernels_of_node)
        if key not in self._kernels:
            self._kernels[key] = self._define(compute, values, name or self._name)
        return self(self._kernels[key](values))

    def compute(self, element: Callable[..., tirx.Expr], *tensors: relax.Expr) -> relax.Var:
        """A kernel whose result, of the node's shape, is ``element(index, *tensors)``."""
        name = self._name

        def kernel(*inputs: Tensor) -> Tensor:
            return te.compute(self.shape(self.spec.shape), lambda *i: element(i, *inputs), name)

        return self.te(kernel, *tensors)

    def call(
        self,
        function: tirx.PrimFunc,
        tensors: Sequence[relax.Expr],
        sizes: Sequence[Dim] = (),
        *,
        name: str = "",
    ) -> relax.Var:
        """Call ``function(*tensors, *sizes, *results)``, whose results have the node's specs."""
        if id(function) not in self._functions:
            added = self.builder.add_func(function, name or self._name)
            self._functions[id(function)] = function, added
        arguments = relax.Tuple([*tensors, *self.shape(sizes)])
        callee = self._functions[id(function)][1]
        types = [*map(self.type_of, tensor_specs(self.node.spec))]
        return self(relax.call_tir(callee, arguments, types if len(types) > 1 else types[0]))

    def _define(
        self, compute: Callable[..., Tensor], values: Sequence[relax.Var], name: str
    ) -> Callable[[Sequence[relax.Var]], relax.Expr]:
        inputs = [
            te.placeholder(list(value.ty.shape.values), str(value.ty.dtype), f"input_{index}")
            for index, value in enumerate(values)
        ]
        output = compute(*inputs)
        symbols = self.symbols_beside([*inputs, output])
        function = te.create_prim_func([*inputs, *symbols, output]).without_attr("global_symbol")
        if any(str(tensor.dtype) == "bfloat16" for tensor in inputs):
            # Inside a fused kernel TVM stores bfloat16 as float32, and `scalar` reads its bits.
            function = function.with_attr("op_pattern", _NEVER_FUSED)
        callee = self.builder.add_func(tvm.s_tir.renew_defs(function), name)
        result = relax.TensorType(list(output.shape), str(output.dtype))
        return lambda tensors: relax.call_tir(callee, relax.Tuple([*tensors, *symbols]), result)


def _int64(value: Any) -> tirx.Expr:
    return tirx.IntImm("int64", value) if isinstance(value, int) else value


def symbols_in(value: Nest) -> set[str]:
    """The names in the dims and specs of a nest."""
    sizes = [size for spec in nest.leaves(value, TensorSpec) for size in spec.shape]
    sizes += [side for c in nest.leaves(value, Condition) for side in (c.left, c.right)]
    return set().union(*map(dims.symbols_of, [*sizes, *nest.leaves(value, SymDim)]))
