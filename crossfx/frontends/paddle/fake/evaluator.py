"""Answers the calls that Paddle's Python code makes, with rules instead of kernels."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import paddle
from paddle.base import core

from crossfx.errors import (
    OPERANDS_REMEDY,
    RANDOM_REMEDY,
    Refusal,
    ShapeError,
    Unsupported,
    UnsupportedOpError,
)
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.replay import inside_layer
from crossfx.frontends.common.rules import Aliasing, Rule
from crossfx.frontends.paddle import numbers, routing
from crossfx.frontends.paddle.const_eval import NeedsData
from crossfx.frontends.paddle.fake import control, inference, layout, methods
from crossfx.frontends.paddle.fake.tensor import SymbolicTensor
from crossfx.frontends.paddle.model import PaddleModel
from crossfx.frontends.paddle.rules import FUNCTIONS, KERNELS, METHODS, complex_numbers
from crossfx.ir import dtypes, nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.mutation import Cell, mark_may_alias
from crossfx.ir.canonical.op import specs_of
from crossfx.ir.dims import SymDim
from crossfx.ir.nest import Arguments, Function, Keywords, Nest
from crossfx.ir.proxy import Proxy
from crossfx.ir.specs import Spec
from crossfx.ir.written.regions import Region

# The functions that the evaluator must see, though they are not among Paddle's public operators.
HANDLED_FUNCTIONS = (*FUNCTIONS, control.COND, control.WHILE_LOOP, control.RUN_CELL)
_CASTS_DEPEND_ON_THE_DEVICE = Unsupported(
    "which ops it casts depends on the accelerator", "Cast explicitly, or trace on the CPU."
)
_LIFTED = frozenset((SymbolicTensor, int, float, bool, str, type(None)))
_CLONE = "Write to a clone of the tensor instead."
_VIEWS_ARE_COPIES = Unsupported(
    "with FLAGS_use_stride_kernel off, Paddle copies where it would share memory",
    "Turn that flag on, or write to a clone.",
)


class SymbolicEvaluator:
    """A `routing.Handler` that adds to the ambient Builder.

    `write_count` grows with each write in place, which a caller cannot tell from the result.
    """

    def __init__(self, model: PaddleModel, place: TraceLocation) -> None:
        self.model = model
        self.place = place
        self.write_count = 0
        self.lifted: dict[int, SymbolicTensor] = {}
        self._external: list[Cell] = []
        self._viewed: set[Cell] = set()
        self._assumed_contiguous: set[Cell] = set()

    def external(self, value: Value, stop_gradient: bool = True) -> SymbolicTensor:
        """A tensor whose memory outlives the call: an input or a weight."""
        self._external.append(Cell(value))
        return SymbolicTensor(self._external[-1], stop_gradient)

    def external_writes(self) -> list[tuple[Value, Value]]:
        return [(cell.initial, cell.read()) for cell in self._external if cell.is_mutated]

    def assume_contiguous(self, tensor: SymbolicTensor) -> None:
        """Whether a result shares this memory depends on strides, and an input may have others."""
        self._assumed_contiguous.add(tensor.cell.base)

    def input_layouts(self) -> dict[str, tuple[int, ...]]:
        """For the inputs whose strides decide what a write reaches."""
        return {
            cell.initial.node.name: tuple(range(cell.initial.ndim))
            for cell in self._external
            if cell in self._assumed_contiguous and cell.is_mutated
        }

    def lift(self, value: Nest) -> Nest:
        """`value` with a symbolic tensor for each real one in it."""
        kind = type(value)
        if kind in _LIFTED:
            return value
        if issubclass(kind, paddle.Tensor):
            if id(value) not in self.lifted:
                weight = Builder.current().weight(self.model.weight(value))
                self.lifted[id(value)] = self.external(weight, value.stop_gradient)
            return self.lifted[id(value)]
        if issubclass(kind, Proxy):
            self.refuse(
                "a traced tensor reaches a call that is kept whole, but not as an argument",
                "Pass the tensor as an argument.",
            )
        if issubclass(kind, list) or kind is tuple:
            return (tuple if kind is tuple else list)(map(self.lift, value))
        return nest.map_leaves(self.lift, value) if kind in (dict, slice) else value

    def read(self, value: object) -> Nest:
        """Arguments as a rule takes them."""
        return nest.map_leaves(_operand, self.lift(value))

    def fresh(self, result: object, *operands: object) -> Nest:
        """A rule's result as Paddle's code takes it. A Value in it gets memory of its own."""
        has_gradient = paddle.is_grad_enabled() and not all(
            tensor.stop_gradient for tensor in _symbolic(operands)
        )

        def convert(leaf: Value | Cell | SymDim) -> Any:
            if isinstance(leaf, SymDim):
                return numbers.wrap(leaf)
            cell = leaf if isinstance(leaf, Cell) else Cell(leaf)
            return SymbolicTensor(cell, not (has_gradient and cell.initial.dtype in dtypes.FLOATS))

        return nest.map_leaves(convert, result, Value | Cell | SymDim)

    def view(
        self, tensor: SymbolicTensor, select: Callable[[Value], Value], value: Value | None = None
    ) -> SymbolicTensor:
        self._viewed.add(tensor.cell)
        return tensor.aliased(select, value)

    def mark_may_alias(self, *shared: SymbolicTensor) -> None:
        mark_may_alias(*(tensor.cell for tensor in shared))

    def write(self, op: str, target: SymbolicTensor, value: Value, sources: object = ()) -> None:
        """Overwrite `target`. `sources` are the tensors that the kernel reads meanwhile."""
        self.write_count += 1
        base = target.cell.base
        try:
            if not _has_views() and any(cell.base is base for cell in self._viewed):
                raise _VIEWS_ARE_COPIES
            for source in _symbolic(sources):
                is_other_view = source.cell.base is base and source.cell is not target.cell
                if is_other_view and layout.may_clash(target.strided, source.strided):
                    raise Unsupported("it reads and writes overlapping views", "Read from a clone.")
            target.cell.write(value)
        except Unsupported as refusal:
            Builder.current().refuse(op, refusal)

    def call_function(
        self, function: Function, eager: Function, args: Arguments, kwargs: Keywords
    ) -> Any:
        if function is control.COND:
            return control.cond(self, *args, **kwargs)
        if function is control.WHILE_LOOP:
            return control.while_loop(self, *args, **kwargs)
        if function is control.RUN_CELL:
            result = control.run_cell(self, *args, **kwargs)
            return eager(*args, **kwargs) if result is NotImplemented else result
        rule = FUNCTIONS.get(function)
        if rule is not None and not _is_complex_arithmetic(rule, self.lift((args, kwargs))):
            bound = _signature(eager).bind(*args, **kwargs)
            bound.apply_defaults()
            result = self._apply(function.__name__, rule, (), dict(bound.arguments))
            if result is not NotImplemented:
                return result
        return eager(*args, **kwargs)

    def call_kernel(self, kernel: Function, args: Arguments, kwargs: Keywords) -> Any:
        name = routing.kernel_name(kernel)
        args, kwargs = self.lift((args, kwargs))
        if name == "assign_out_":
            return self.store(name, args[1], args[0], args[0])
        # Despite its name, sync_batch_norm_ writes only the statistics, and only in training.
        in_place = name.endswith("_") and name != "sync_batch_norm_"
        rule = KERNELS.get(name) or KERNELS.get(name.removesuffix("_"))
        target = _overwritten(name, args, kwargs) if in_place else None
        try:
            if rule is None:
                is_random = name.startswith(_RANDOM)
                raise Unsupported("it is random", RANDOM_REMEDY) if is_random else Unsupported()
            _check_dtypes((args, kwargs))
            result = self._apply(name, rule, args, kwargs)
        except Unsupported as cause:
            result = self._stand_in(kernel, cause, args, kwargs, target)
        if name.endswith(("batch_norm", "batch_norm_")) and result[1] is not None:
            # The kernel overwrites its running statistics.
            for running, updated in zip(args[1:3], result[1:3], strict=True):
                self.write(name, running, updated.read())
        if target is None:
            return result
        if rule is not None and rule.memory is not Aliasing.FRESH:
            return self._rebind(name, target, result)
        return self.store(name, target, result, (args, kwargs))

    def call_method(self, name: str, args: Arguments, kwargs: Keywords) -> Any:
        args = (self.lift(args[0]), *args[1:])
        if name in methods.SPECIAL:
            return methods.SPECIAL[name](self, *args, **kwargs)
        if name in METHODS:
            return self._apply(name, METHODS[name], args, kwargs)
        member = routing.tensor_member(name)
        if not inspect.isfunction(member):
            self._refuse_member(f"{name}()")
        return member(*args, **kwargs)

    def get_attribute(self, tensor: object, name: str) -> Any:
        tensor, member = self.lift(tensor), routing.tensor_member(name)
        if name == "data":
            return tensor.detach()
        if not isinstance(member, property):
            self._refuse_member(name)
        return member.fget(tensor)  # type: ignore[misc]

    def call_layer(self, layer: object, eager: Function, args: Arguments, kwargs: Keywords) -> Any:
        with inside_layer(Builder.current(), self.place, self.model.path_of(layer), layer):
            return eager(layer, *args, **kwargs)

    def call_py_layer(self, py_layer: Any, args: Arguments, kwargs: Keywords) -> Any:
        return py_layer.forward(control.PyLayerContext(), *args, **kwargs)

    def enter_region(self, region: Region) -> None:
        """A canonical graph has no regions. On the CPU, Paddle's auto_cast casts nothing."""

    def exit_region(self) -> None:
        """See `enter_region`."""

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        self.place.refuse(cause, remedy)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Take this thread's calls."""
        try:
            with routing.handled_by(self):
                yield
        except NeedsData as error:
            self.refuse(str(error), error.remedy)
        except Unsupported as error:
            self.refuse(error.reason, error.remedy)
        except ShapeError as error:
            self.refuse(str(error), OPERANDS_REMEDY)

    def store(
        self, op: str, target: object, result: SymbolicTensor, sources: object
    ) -> SymbolicTensor:
        """Finish an op that works in place, or that was given `out`."""
        target = self.lift(target)
        if result.spec == target.spec:
            self.write(op, target, result.read(), sources)
            return target
        if target.cell.base is not target.cell or target.cell in self._viewed:
            cause = Unsupported("it changes the dtype or size of memory that has views", _CLONE)
            Builder.current().refuse(op, cause)
        return self._rebind(op, target, result)

    def _rebind(self, op: str, target: SymbolicTensor, result: SymbolicTensor) -> SymbolicTensor:
        self.write_count += 1
        if any(alias.cell in self._external for alias in target.aliases):
            cause = Unsupported("it changes the dtype or shape of an input or a weight", _CLONE)
            Builder.current().refuse(op, cause)
        target.rebind(result)
        return target

    def _apply(self, op: str, rule: Rule, args: Arguments, kwargs: Keywords) -> Any:
        args, kwargs = self.lift((args, kwargs))
        if core._get_amp_attrs()._amp_level != core.AmpLevel.O0:
            Builder.current().refuse("auto_cast", _CASTS_DEPEND_ON_THE_DEVICE)
        kwargs.pop("name", None)
        out = kwargs.pop("out", None)
        if _has_complex((args, kwargs)):
            rule = complex_numbers.complex_rule(op, rule)
        bound = rule.bind(args, kwargs)
        (first, *others), keywords = nest.map_leaves(_operand, (bound.args, bound.kwargs))
        result = rule.function(first, *others, **keywords)
        if result is NotImplemented:
            return result
        if rule.memory is Aliasing.FRESH:
            result = self.fresh(result, args, kwargs)
        else:
            again = lambda x: rule.function(x, *others, **keywords)  # noqa: E731
            result = self._views(bound.args[0], rule.memory, again, result)
        if out is None:
            return result
        pairs = zip(_symbolic(out), _symbolic(result), strict=True)
        stored = [self.store(op, target, part, (args, kwargs)) for target, part in pairs]
        return tuple(stored) if len(stored) > 1 else stored[0]

    def _views(self, whole: SymbolicTensor, memory: Aliasing, select: Function, result: Any) -> Any:
        if not isinstance(result, Value):
            return [
                self.view(whole, lambda x, index=index: select(x)[index], part)  # type: ignore[misc]
                for index, part in enumerate(result)
            ]
        if memory is not Aliasing.VIEW:
            self.assume_contiguous(whole)
        if memory is Aliasing.VIEW or whole.is_always_contiguous:
            return self.view(whole, select, result)
        is_certain = whole.strided is not None and whole.cell.base.initial.spec.is_static
        if is_certain and layout.after(whole.strided, whole.read(), result) is not None:
            return self.view(whole, select, result)
        copy = self.fresh(result, whole)
        if not is_certain:
            self.mark_may_alias(whole, copy)
        return copy

    def _stand_in(
        self,
        kernel: Function,
        cause: Unsupported,
        args: Arguments,
        kwargs: Keywords,
        target: object,
    ) -> Any:
        """Note the refusal, and go on with a result of the right spec."""
        op = f"pd_op.{routing.kernel_name(kernel)}"
        kwargs = {name: value for name, value in kwargs.items() if name not in ("name", "out")}
        operands = self.read((args, kwargs))
        if type(target) is SymbolicTensor:
            spec: Spec = target.spec
        else:
            try:
                spec = inference.kernel_spec(kernel, specs_of(operands))
            except ValueError as error:
                place = self.place.module_path, self.place.source
                raise UnsupportedOpError(
                    [Refusal(op, cause.reason, *place, cause.remedy)]
                ) from error
        result = self.fresh(Builder.current().refuse(op, cause, spec, operands), args)
        if kernel.__name__ in _OTHER_VIEWS:
            self.mark_may_alias(args[0], result)
        return result

    def _refuse_member(self, name: str) -> NoReturn:
        self.refuse(
            f"Tensor.{name} cannot be traced",
            "Do without it, or keep the layer whole with trace(..., intercept=[TheLayer]).",
        )


_RANDOM = ("uniform", "gaussian", "rand", "bernoulli", "multinomial", "poisson", "gumbel")
# These share memory with their operand, even where they have no lowering.
_OTHER_VIEWS = ("as_strided", "view_dtype", "view_slice")


def _has_views() -> bool:
    return paddle.get_flags("FLAGS_use_stride_kernel")["FLAGS_use_stride_kernel"]


def _overwritten(kernel: str, args: Arguments, kwargs: Keywords) -> Any:
    position = 1 if kernel == "where_" else 0
    return args[position] if args else kwargs.get("x", kwargs.get("input"))


def _symbolic(value: object) -> list[SymbolicTensor]:
    return [leaf for leaf in nest.leaves(value) if type(leaf) is SymbolicTensor]


def _operand(leaf: object) -> Any:
    if type(leaf) is SymbolicTensor:
        return leaf.read()
    number = numbers.unwrap(leaf)
    return number if isinstance(number, SymDim) else leaf


def _has_complex(arguments: Nest) -> bool:
    leaves = (x.spec if type(x) is SymbolicTensor else x for x in nest.leaves(arguments))
    return any(map(complex_numbers.is_complex, leaves))


def _is_complex_arithmetic(rule: Rule, arguments: object) -> bool:
    """Only kernels and operators have rules for that, so a function's own code must run."""
    return rule.memory is Aliasing.FRESH and _has_complex(arguments)


def _check_dtypes(arguments: object) -> None:
    for tensor in _symbolic(arguments):
        if tensor.spec.dtype not in (*dtypes.ALL, *complex_numbers.PARTS):
            raise Unsupported(f"{tensor.spec.dtype} is not supported")


@functools.lru_cache(maxsize=256)
def _signature(function: Function) -> inspect.Signature:
    return inspect.signature(function)
