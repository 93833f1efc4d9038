"""Lowering intercepted layers and functions through the user's converters."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import tvm
import tvm_ffi
from tvm import relax, te, tirx

from crossfx.backends.relax.emitter import Emitter
from crossfx.errors import CrossfxError, CrossfxWarning, InputError, Refusal, UnsupportedOpError
from crossfx.ir import dims, nest
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, sizes_bound_by
from crossfx.ir.dims import SymDim
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec


@attrs.frozen
class Call:
    """One call of an intercepted layer or function, as its converter sees it.

    `layer` is the live layer or function, and None in a loaded graph. `args` and `kwargs` are the
    call's own, with Relax values for tensors and for sizes that vary. `spec` is the traced result.
    """

    layer: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    spec: Any
    _emitter: Emitter = attrs.field(repr=False)

    def emit(self, expr: relax.Expr) -> relax.Var:
        """Bind `expr` to a variable, whose `.ty` gives its shape and dtype."""
        return self._emitter(expr)


Converter = Callable[[Call], Any]


class Converters:
    """Converters by class, class name or function. The most derived class wins."""

    def __init__(self, converters: Mapping[Any, Converter] | None) -> None:
        if not isinstance(converters, Mapping | None):
            raise InputError(
                f"converters must be a dict such as {{Layer: fn}}, not {converters!r}."
            )
        self._converters = dict(converters or {})
        for key, converter in self._converters.items():
            if not (isinstance(key, str) or callable(key)):
                raise InputError(
                    f"{key!r} names no layer. Use a class, a class name or a function."
                )
            if not callable(converter):
                raise InputError(f"the converter for {key!r} must be a function of one argument.")

    def require_all(self, graph: CanonicalGraph) -> None:
        """Raise, listing every intercepted call that has no converter."""
        missing = [
            Refusal(
                str(node.target),
                "no converter",
                node.module_path,
                node.source,
                f"Pass converters={{{node.target.name!r}: fn}}, where fn(call) returns a Relax "
                f"expression, or trace without intercepting {node.target.name}.",
            )
            for node in graph.walk()
            if isinstance(node.target, Opaque) and self._find(node.target) is None
        ]
        if missing:
            raise UnsupportedOpError(missing)

    def convert(self, emit: Emitter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Lower `emit.node`. Returns a nest of Relax values shaped like its spec."""
        node = emit.node
        args, kwargs = nest.unpack(nest.map_leaves(emit.dim, (args, kwargs), SymDim))
        call = Call(target_of(node, Opaque).subject, args, kwargs, nest.unpack(node.spec), emit)
        try:
            return _fit(emit, self._find(target_of(node, Opaque))(call), node.spec, [node])
        except CrossfxError:
            raise
        except Exception as error:
            raise _fault(node, f"failed with {type(error).__name__}: {error}") from error

    def _find(self, target: Opaque) -> Any:
        subject = target.subject
        by_identity = next((key for key in self._converters if key is subject), None)
        if by_identity is not None:
            return self._converters[by_identity]
        by_name = {
            _name_of(key): converter
            for key, converter in self._converters.items()
            if isinstance(key, str) or subject is None or _is_base_of(key, subject)
        }
        return next((by_name[name] for name in target.names if name in by_name), None)


def _is_base_of(key: Any, subject: Any) -> bool:
    kind = subject if isinstance(subject, type) else type(subject)
    return isinstance(key, type) and issubclass(kind, key)


def _name_of(key: Any) -> str:
    if isinstance(key, type):
        return f"{key.__module__}.{key.__qualname__}"
    return key if isinstance(key, str) else getattr(key, "__name__", "")


def _fit(emit: Emitter, result: Any, spec: Any, holders: list[Node]) -> Any:
    """Match a converter's result to the traced one, which the nodes `holders` stand for."""
    if isinstance(spec, TensorSpec):
        return _fit_tensor(emit, result, spec, holders)
    specs = nest.children(spec)
    if specs is None:
        return spec
    parts = _parts(emit, result)
    if not isinstance(parts, Mapping):
        # The results that are no tensors, such as None, may be left out.
        keys = [key for key in specs if len(parts) == len(specs) or _holds_tensor(specs[key])]
        if len(parts) != len(keys):
            raise _fault(emit.node, f"returned {len(parts)} values, and the layer {len(specs)}")
        parts = dict(zip(keys, parts, strict=True))
    return {
        key: _fit(emit, parts.get(key), part, _items(holders, key)) for key, part in specs.items()
    }


def _holds_tensor(spec: Any) -> bool:
    return bool(nest.leaves(spec, TensorSpec))


def _items(holders: list[Node], key: Any) -> list[Node]:
    users = (user for holder in holders for user in holder.users)
    return [user for user in users if user.target is operator.getitem and user.args[1] == key]


def _parts(emit: Emitter, result: Any) -> Any:
    if isinstance(result, Mapping | tuple | list):
        return result
    if isinstance(result, relax.Expr):
        value = emit(result)
        if isinstance(value.ty, relax.TupleType):
            return [relax.TupleGetItem(value, index) for index in range(len(value.ty.fields))]
    return [result]


def _fit_tensor(emit: Emitter, result: Any, spec: TensorSpec, holders: list[Node]) -> relax.Var:
    node = emit.node
    value = emit(result) if isinstance(result, relax.Expr) else None
    if value is None or not isinstance(value.ty, relax.TensorType):
        raise _fault(node, f"returned {type(result).__name__} where the layer returns {spec}")
    if not _differs(value.ty, emit.type_of(spec)):
        return _conform(emit, value, spec)
    complaint = f"returned {value.ty}, but the layer returns {spec}"
    if not all(_only_returned(holder, emit.graph) for holder in holders):
        raise _fault(node, f"{complaint}, and later operations rely on that")
    warnings.warn(
        f"the converter for {target_of(node, Opaque).name} {complaint}. "
        "The model's output changes with it.\n"
        f"  {node.place}",
        CrossfxWarning,
        stacklevel=2,
    )
    return value


def _conform(emit: Emitter, value: relax.Var, spec: TensorSpec) -> relax.Var:
    """`value` with the traced type. Each run compares the sizes that are not spelled alike.

    A match_cast would not do. It is dropped if only its shape is used, and TVM takes it for a
    definition: from a cast of min(64, n) to n it rewrites n for ever.
    """
    expected, new = emit.shape(spec.shape), sizes_bound_by(emit.node)
    known = value.ty.shape.values if isinstance(value.ty.shape, relax.ShapeExpr) else None
    open_axes = [
        axis
        for axis, size in enumerate(spec.shape)
        if dims.symbol_name(size) not in new
        if known is None or not tvm_ffi.structural_equal(known[axis], expected[axis])
    ]
    if not open_axes:
        return emit.conform(value, spec)
    sizes = [tirx.Var("size", "int64") if a in open_axes else n for a, n in enumerate(expected)]
    value = emit.builder.match_cast(value, relax.TensorType(sizes, spec.dtype), emit.subject.name)

    def fits(x: te.Tensor) -> tirx.Expr:
        return tirx.all(*(tirx.EQ(x.shape[axis], expected[axis]) for axis in open_axes))

    def copy(x: te.Tensor) -> te.Tensor:
        zero = emit.scalar(0, spec.dtype)
        return te.compute(expected, lambda *i: tirx.if_then_else(fits(x), x(*i), zero), "copy")

    emit.require(
        emit.te(lambda x: te.compute((), lambda: fits(x), "fits"), value),
        f"for this input, {emit.node.target} does not return the {spec} that it was traced with\n"
        f"  {emit.node.place}\nCheck its converter, or trace with an example like this input.",
    )
    return emit.te(copy, value)


def _differs(actual: relax.TensorType, expected: relax.TensorType) -> bool:
    """Whether the types are known to disagree. What is not known is checked at run time."""
    if actual.dtype is not None and str(actual.dtype) != str(expected.dtype):
        return True
    if actual.ndim not in (-1, expected.ndim):
        return True
    if not isinstance(actual.shape, relax.ShapeExpr):
        return False
    analyzer = tvm.sym.Analyzer()
    sizes = zip(actual.shape.values, expected.shape.values, strict=True)
    return any(analyzer.can_prove(tvm.tirx.NE(left, right)) for left, right in sizes)


def _only_returned(node: Node, graph: CanonicalGraph) -> bool:
    returned = all(user is graph.output_node for user in node.users)
    return returned and node not in graph.writes.values()


def _fault(node: Node, complaint: str) -> CrossfxError:
    return CrossfxError(
        f"the converter for {target_of(node, Opaque).name} {complaint}\n  {node.place}\n"
        "A converter takes one `call` and returns Relax expressions shaped like `call.spec`."
    )
