"""Builds a canonical graph. Inside ``with Builder() as builder``, calling an op adds a node."""

from __future__ import annotations

import contextlib
import hashlib
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from crossfx.errors import (
    OPERANDS_REMEDY,
    GraphError,
    Refusal,
    ShapeError,
    Unsupported,
    UnsupportedOpError,
    describe_place,
)
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.canonical.graph import (
    CanonicalGraph,
    Opaque,
    Signature,
    Weight,
    data_symbols_in,
    sizes_bound_by,
)
from crossfx.ir.dims import Condition, Dim, Shape, ShapeEnv, SymDim
from crossfx.ir.interception import class_names
from crossfx.ir.nest import Arguments, Function, Keywords, Nest
from crossfx.ir.node import Node, Target
from crossfx.ir.proxy import Proxy
from crossfx.ir.source import Origin
from crossfx.ir.specs import Spec, TensorSpec, tensor_specs

T = TypeVar("T")

# Filled by the op families: what each of Python's operators means on a Value.
OPERATORS: dict[Function, Callable[..., Value]] = {}

_ambient: ContextVar[Builder | None] = ContextVar("crossfx_builder", default=None)


class Value(Proxy):
    """A tensor in a canonical graph. ``==`` is the elementwise op; compare Values with ``is``."""

    @property
    def spec(self) -> TensorSpec:
        return self.node.tensor_spec

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def size(self) -> Dim:
        return self.spec.size

    def apply_operator(self, function: Function, *operands: object) -> Any:
        # Without an in-place form Python falls back on the pure one, and rebinds the name.
        return OPERATORS[function](*operands) if function in OPERATORS else NotImplemented

    if TYPE_CHECKING:
        # Proxy installs the operators in a loop, where a type checker cannot see them.
        def _unary(self) -> Value: ...
        def _binary(self, other: Value | float | Dim) -> Value: ...
        def __eq__(self, other: Value | float | Dim) -> Value: ...  # type: ignore[override]
        def __ne__(self, other: Value | float | Dim) -> Value: ...  # type: ignore[override]

        __neg__ = __abs__ = __invert__ = _unary
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = _binary
        __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __lshift__ = __rshift__ = _binary
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary


class Builder:
    """Collects nodes, weights and refusals until `finish` freezes them into a graph.

    With a `parent` it builds a subgraph, and outer values that it uses become its inputs.
    """

    def __init__(
        self, shapes: ShapeEnv | None = None, *, framework: str = "", parent: Builder | None = None
    ) -> None:
        self.graph: CanonicalGraph = CanonicalGraph(parent.graph if parent else None)
        self.graph.framework = framework
        if shapes is not None:
            self.graph.shapes = shapes.copy()
        self.parent = parent
        self.root: Builder = parent.root if parent else self
        self.origins: tuple[Origin, ...] = parent.origins if parent else ()
        self.refusals: dict[object, Refusal] = parent.refusals if parent else {}
        self.captured: dict[Node, Node] = {}
        self._weight_nodes: dict[str, Value] = {}
        self._bound_sizes: set[str] = set(parent._bound_sizes if parent else ())
        self._size_count = 0
        self._made: dict[Hashable, Any] = dict(parent._made if parent else {})
        self._scopes: list[contextlib.ExitStack] = []

    @staticmethod
    def current() -> Builder:
        builder = _ambient.get()
        if builder is None:
            raise GraphError("canonical ops can be called only inside `with Builder():`.")
        return builder

    def __enter__(self) -> Self:
        scope, shapes = contextlib.ExitStack(), self.graph.shapes
        scope.callback(_ambient.reset, _ambient.set(self))
        for name in ("place", "assert_in_graph", *(["asserted"] if self.parent else [])):
            scope.callback(setattr, shapes, name, getattr(shapes, name))
        scope.enter_context(shapes.activate())
        shapes.assert_in_graph = self._assert_size
        if self.parent is None:
            shapes.place = self._describe_place
        self._scopes.append(scope)
        return self

    def __exit__(self, *exception: object) -> None:
        self._scopes.pop().close()

    @contextlib.contextmanager
    def at(self, *origins: Origin) -> Iterator[None]:
        """Stamp the nodes made in this block with `origins`. Setting `.origins` works too."""
        previous, self.origins = self.origins, origins
        try:
            yield
        finally:
            self.origins = previous

    def input(self, name: str, spec: TensorSpec) -> Value:
        return Value(self.graph.placeholder(name, spec=spec))

    def declare_inputs(self, specs: Mapping[str, Nest], positional: int) -> Keywords:
        """Add an input for each TensorSpec in the model's arguments; return those as Values."""
        arguments = {}
        for name, argument in specs.items():
            inputs = [
                self.input("_".join(map(str, path)), leaf)
                for path, leaf in nest.paths(argument, (name,))
                if isinstance(leaf, TensorSpec)
            ]
            arguments[name] = nest.fill(argument, inputs, TensorSpec)
        self.graph.signature = Signature(self.nodes_of(arguments), positional)
        return arguments

    def weight(self, weight: Weight) -> Value:
        """The value of a weight. A name that is asked for again gives the same node."""
        root = self.root
        if weight.name not in root._weight_nodes:
            root.graph.weights[weight.name] = weight
            count = weight.spec.size if weight.role == "parameter" else 0
            node = root.graph.get_attr(
                weight.name,
                spec=weight.spec,
                role=weight.role,
                parameter_count=count,
                **self._place,
            )
            root._weight_nodes[weight.name] = Value(node)
        return root._weight_nodes[weight.name]

    def constant(self, data: object, dtype: str | None = None) -> Value:
        """A literal tensor, copied. Equal literals share one node."""
        array = np.array(data, dtype and dtypes.to_numpy(dtype), order="C")
        array.flags.writeable = False
        spec = TensorSpec(array.shape, array.dtype)
        digest = hashlib.sha256(str(spec).encode() + array.tobytes()).hexdigest()
        return self.weight(Weight(f"constant_{digest[:16]}", spec, "constant", lambda: array))

    def emit(self, target: Target, args: Sequence[Nest], kwargs: Keywords, spec: Spec) -> Nest:
        """Add a call whose spec is known. Returns a Value, or a nest of them shaped like `spec`."""
        args, kwargs = self.nodes_of((tuple(args), dict(kwargs)))
        name = getattr(target, "name", None)
        node = self.graph.create_node(
            "call_function", target, args, kwargs, name, spec=spec, **self._place
        )
        for symbol in sizes_bound_by(node):
            self._bound_sizes.add(symbol)
            self.root._size_count = max(self.root._size_count, int(symbol[1:]))
        if isinstance(condition := kwargs.get("condition"), Condition):
            self.graph.shapes.asserted |= {condition}
        return self._values_of(node)

    def fresh_size(self) -> SymDim:
        """A new symbol for a data-dependent size. The first result with it as an axis binds it."""
        self.root._size_count += 1
        return dims.data_symbol(self.root._size_count)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """``make()``, or what it gave when this graph or an enclosing one last asked for `key`."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def opaque(
        self,
        subject: object,
        args: Arguments,
        kwargs: Keywords,
        *,
        spec: Spec,
        is_checked: bool = False,
    ) -> Nest:
        """Add a call of an intercepted layer or function. `args`, `kwargs` and `spec` are nests."""
        if isinstance(subject, type) or not hasattr(subject, "__name__"):
            names = class_names(subject if isinstance(subject, type) else type(subject))
        else:
            names = [subject.__name__]
        return self.emit(Opaque(tuple(names), subject, is_checked), args, kwargs, spec)

    def refuse(
        self, op: str, cause: Unsupported | ShapeError, spec: Spec = None, operands: object = ()
    ) -> Any:
        """Note an op with no lowering, for `finish` to raise with all the others.

        Returns stand-ins shaped like `spec`, with which the frontend can go on. If there are some
        and the result does not depend on them, the op is dropped instead.
        """
        refusal = (
            cause if isinstance(cause, Unsupported) else Unsupported(str(cause), OPERANDS_REMEDY)
        )
        origin = self.origins[0] if self.origins else Origin("")
        stand_in = Opaque((op,))
        self.refusals[stand_in if tensor_specs(spec) else object()] = Refusal(
            op, refusal.reason, origin.module_path, origin.source, refusal.remedy
        )
        return self.emit(stand_in, nest.leaves(operands, Value), {}, spec)

    def record(self, written: str, value: object) -> None:
        """Say which Values hold the result of the written node of that name, as it returned."""
        if self.parent is None:
            self.graph.results[written] = nest.map_leaves(
                lambda leaf: leaf.node if isinstance(leaf, Value) else None, value
            )

    def finish(self, result: object, writes: Sequence[tuple[Value, Value]] = ()) -> CanonicalGraph:
        """Drop dead nodes and freeze. `writes` pairs each overwritten input with its last value."""
        for target, value in writes:
            if target.node.op != "placeholder":
                with self.at(*value.node.origins):
                    self.refuse(f"a write to {target.node.target}", _STATE_IS_REFUSED)
        graph = self.graph
        written = {target.node.name: value for target, value in writes}
        args, kwargs = self.nodes_of(((result,), {"writes": written} if written else {}))
        spec = nest.map_leaves(lambda node: node.spec, args[0], Node)
        graph.create_node("output", "output", args, kwargs, spec=spec)
        if self._bound_sizes:
            self._refuse_hidden_sizes(spec)
        graph.eliminate_dead_code()
        if self.parent is None:
            self._raise_refusals()
            self._forget_the_unused()
        graph.frozen = True
        return graph

    def nodes_of(self, value: object) -> Nest:
        """A nest with each Value replaced by its node in this graph."""
        return nest.map_leaves(lambda leaf: self.capture(leaf.node), value, Value)

    def capture(self, node: Node) -> Node:
        """`node`, or the input of this subgraph that stands for it."""
        if node.graph is self.graph:
            return node
        if self.parent is None:
            raise GraphError(f"{node} belongs to another graph, such as one arm of a cond.")
        outer = self.parent.capture(node)
        if outer not in self.captured:
            self.captured[outer] = self.graph.placeholder(outer.name, spec=outer.spec)
        return self.captured[outer]

    @property
    def _place(self) -> dict[str, Any]:
        if not self.origins:
            return {}
        first = self.origins[0]
        return {"origins": self.origins, "module_path": first.module_path, "source": first.source}

    def _describe_place(self) -> str:
        origins = (_ambient.get() or self).origins
        return describe_place(origins[0].module_path, origins[0].source) if origins else ""

    def _assert_size(self, condition: Condition) -> bool:
        """A composite's definition binds no size, and leaves such conditions to its caller."""
        from crossfx.ir.ops.selection import assert_size  # The ops import this module.

        is_bound = dims.data_symbols(condition) <= self._bound_sizes
        if is_bound:
            assert_size(condition=condition)
        return is_bound

    def _refuse_hidden_sizes(self, result: Spec) -> None:
        """Whoever gets the result must be able to tell the sizes in it."""
        if self.parent and data_symbols_in(result) - self.parent._bound_sizes:
            raise Unsupported(
                "an arm of a cond or the body of a loop returns a size that depends on its data",
                "Return a mask or a count from it, and select afterwards.",
            )
        axes = {dims.symbol_name(size) for spec in tensor_specs(result) for size in spec.shape}
        if data_symbols_in(nest.leaves(result, SymDim)) - axes:
            remedy = "Return it as a tensor, or read it from the shape of a returned one."
            self.refuse("a returned Python number", Unsupported("it depends on the data", remedy))

    def _values_of(self, node: Node) -> Nest:
        if isinstance(node.spec, TensorSpec):
            return Value(node)
        specs = nest.children(node.spec)
        if specs is None:
            return node.spec
        items = {
            key: self.emit(operator.getitem, (node, key), {}, spec) for key, spec in specs.items()
        }
        return nest.with_children(node.spec, items)

    def _raise_refusals(self) -> None:
        live = {node.target for node in self.graph.walk()} if self.refusals else set()
        needed = [
            refusal
            for key, refusal in self.refusals.items()
            if key in live or not isinstance(key, Opaque)
        ]
        if needed:
            raise UnsupportedOpError(needed)

    def _forget_the_unused(self) -> None:
        graph = self.graph
        for name, value in self._weight_nodes.items():
            if value.node.erased:
                del graph.weights[name]
        graph.results = nest.map_leaves(
            lambda node: None if node.erased else node, graph.results, Node
        )


_STATE_IS_REFUSED = Unsupported(
    "the model changes its own state",
    "Call .eval() on the model, or pass the state as an input and return its new value.",
)
