"""What the model's own code holds in place of tensors and symbolic sizes while it is traced."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import paddle

from crossfx.frontends.common.builtins import TracedKinds
from crossfx.frontends.common.inputs import lacks_value, unpacked_length
from crossfx.frontends.common.scalars import Number
from crossfx.frontends.common.scalars.faces import ModelNumber
from crossfx.frontends.paddle import numbers, routing
from crossfx.frontends.paddle.fake import values
from crossfx.frontends.paddle.fake.tensor import routed_member
from crossfx.frontends.paddle.numbers import SymbolicScalar
from crossfx.ir.nest import Arguments, Function
from crossfx.ir.node import Node
from crossfx.ir.proxy import VALUE_REMEDY, Proxy
from crossfx.ir.written.operators import AUGMENTED

if TYPE_CHECKING:
    from crossfx.frontends.paddle.trace.recorder import Recorder


class PaddleProxy(Proxy):
    """`symbolic` is what the node evaluates to on the tracer's evaluator."""

    def __init__(self, node: Node, tracer: Recorder, symbolic: object = None) -> None:
        vars(self).update(node=node, tracer=tracer, symbolic=symbolic)

    tracer: Recorder
    symbolic: Any

    def apply_operator(self, function: Function, *operands: object) -> Any:
        # In Paddle ``x += y`` rebinds x, which is what Python falls back on.
        if function in AUGMENTED:
            return NotImplemented
        return self.tracer.record("call_function", function, operands)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        """``x.size`` is a number that can also be called."""
        return self.tracer.record("call_function", operator.call, (self, *args), kwargs)

    def refuse(self, action: str, remedy: str) -> NoReturn:
        cause = f"{action} needs the data of `{self.node}`, which a trace does not have"
        self.tracer.refuse(cause, remedy)


class SizeProxy(ModelNumber, PaddleProxy):
    """An int or float that depends on symbolic dims. Arithmetic on it is recorded."""

    def __init__(self, node: Node, tracer: Recorder, symbolic: SymbolicScalar) -> None:
        super().__init__(node, tracer, symbolic)
        self.number = symbolic.number

    def derive(self, function: Function, operands: Arguments, result: Number) -> Any:
        return self.apply_operator(function, *operands)

    __array_ufunc__: Any = ModelNumber.__array_ufunc__
    __getitem__ = __iter__ = None  # type: ignore[assignment]


class _TensorLike(PaddleProxy):
    """Has the methods and attributes of `paddle.Tensor`, including any that a library adds."""

    name = "traced_tensor"

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return paddle.Tensor

    __hash__ = object.__hash__

    def __getitem__(self, key: object) -> Any:
        return self.apply_operator(operator.getitem, self, key)

    def __getattr__(self, name: str) -> Any:
        return routed_member(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("stop_gradient", "requires_grad"):
            self.tracer.record("call_function", setattr, (self, name, value))
        elif name in ("data", "grad"):
            self.tracer.refuse(f"the model assigns to .{name}", "Use paddle.assign() instead.")
        else:
            vars(self)[name] = value

    def __deepcopy__(self, memo: object) -> Any:
        return self.detach().clone()


class TensorProxy(_TensorLike):
    """A tensor of known shape and dtype. Its data is known if it follows from sizes alone."""

    def __bool__(self) -> bool:
        return self.tracer.ask(bool, self)

    def __int__(self) -> int:
        return self.tracer.ask(int, self)

    __index__ = __int__

    def __float__(self) -> float:
        return self.tracer.ask(float, self)

    def __array__(self, *args: object, **kwargs: object) -> Any:
        return self.tracer.call_method("__array__", (self, *args), kwargs)

    def __len__(self) -> int:
        return self.tracer.ask(len, self)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


class UnknownProxy(_TensorLike):
    """Any value in a trace without inputs. It counts as a tensor unless it came from a shape."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return UnknownProxy if _is_python_value(self.node) else paddle.Tensor

    def refuse(self, action: str, remedy: str) -> NoReturn:
        self.tracer.refuse(*lacks_value(action, self.node, remedy))

    def __getattr__(self, name: str) -> Any:
        if name in ("numpy", "item", "tolist"):
            self.refuse(f".{name}()", VALUE_REMEDY)
        if name.startswith("_") or routing.tensor_member(name) is not None:
            return super().__getattr__(name)
        return self.tracer.get_attribute(self, name)

    def __len__(self) -> int:
        self.refuse("len()", VALUE_REMEDY)

    def __iter__(self) -> Iterator[Any]:
        length = unpacked_length(sys._getframe(1))
        return super().__iter__() if length is None else iter([self[n] for n in range(length)])


def _is_python_value(node: Node) -> bool:
    """Whether it follows from what describes a tensor, or from a number among the arguments."""
    while getattr(node.target, "__module__", None) == "_operator":
        node = node.all_input_nodes[-1]
    if node.op == "placeholder":
        return bool(node.args)
    return node.target is getattr and node.args[1] in ("shape", "ndim", "size", "dtype")


def _number_of(value: object) -> object:
    if isinstance(value, TensorProxy):
        return value.item()
    return value if isinstance(value, SizeProxy) else None


def _sqrt(number: Any) -> object:
    return math.sqrt(number) if type(number) in (bool, int, float) else number**0.5


def _extreme(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(*pair: object) -> Any:
        sizes = [size for size in pair if isinstance(size, SizeProxy)]
        return sizes[0].apply_operator(pick, *pair) if sizes else pick(*pair)

    return apply


SHADOWS = TracedKinds(
    class_of=lambda v: v.__class__ if isinstance(v, PaddleProxy | values.Symbolic) else None,
    is_tensor=lambda value: isinstance(value, TensorProxy),
    number=(SizeProxy,),
    number_of=_number_of,
    functions={
        "float": lambda number: number * 1.0,
        "sqrt": _sqrt,
        "max": _extreme(numbers.maximum),
        "min": _extreme(numbers.minimum),
    },
).shadows()
