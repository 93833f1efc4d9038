"""One run of Torch code on fake tensors, for a trace or for a replay."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import crossfx.frontends.torch.rules  # noqa: F401 (fills the tables)
from crossfx.errors import INTERCEPT_REMEDY
from crossfx.frontends.common import scalars
from crossfx.frontends.common.builtins import Shadows, shadow_builtins
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.location import TRACE_REMEDY, TraceLocation
from crossfx.frontends.common.patching import Patches
from crossfx.frontends.common.replay import inside_layer
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.dispatch import FakeDispatch
from crossfx.frontends.torch.fake.factory import FakeTensorFactory, device_for
from crossfx.frontends.torch.fake.tape import real_tensor_mode
from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.frontends.torch.fast_path import without_fast_path
from crossfx.frontends.torch.model import TorchModel
from crossfx.frontends.torch.trace import calls, loops, patches
from crossfx.frontends.torch.trace.sizes import TracedNumber
from crossfx.ir import dtypes, nest, ops
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.mutation import Cell, mark_may_alias
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.nest import Arguments, Function, Keywords, Nest
from crossfx.ir.proxy import BRANCH_REMEDY, VALUE_REMEDY
from crossfx.ir.specs import DimSpec, Spec, TensorSpec, tensor_specs
from crossfx.ir.written.regions import Loop

# These branch on data only to raise an error.
_VALIDATING = (nn.functional.gaussian_nll_loss,)
_ARRAY_OPERATORS = (operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul)
_NUMBER_READS = ("item", "tolist", "__int__", "__float__")
_MASKS = ("bool", "uint8")
_LITERALS = (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)


class Session(TorchFunctionMode):
    """Answers Torch's functions. With a `builder` each tensor also has a canonical value."""

    def __init__(self, model: TorchModel, builder: Builder | None) -> None:
        self.model, self.builder = model, builder
        self.is_symbolic = builder is not None and bool(builder.graph.shapes.examples)
        self.place = TraceLocation(model.is_framework_file)
        self.factory = FakeTensorFactory(model, self.place, builds_graph=builder is not None)
        self.dispatch = FakeDispatch(self.factory)

    @contextlib.contextmanager
    def running(self, remedy: str = TRACE_REMEDY) -> Iterator[None]:
        """Leaves Torch as it was, and gives any error its place."""
        with self.place.explaining_failures(remedy), contextlib.ExitStack() as stack:
            stack.enter_context(self.builder or ShapeEnv().activate())
            ShapeEnv.current().place = self.place.__str__
            stack.callback(_undo_seeding, torch.initial_seed(), torch.get_rng_state())
            stack.enter_context(torch.set_grad_enabled(torch.is_grad_enabled()))
            stack.enter_context(internals.DisableAutocast())
            if torch.get_default_device().type == "meta":
                stack.enter_context(torch.device("cpu"))
            stack.enter_context(shadow_builtins(self.model.functions, self.shadows()))
            # Below autograd, ops such as linear and layer_norm reach the dispatch mode whole.
            stack.enter_context(internals.BelowAutograd())
            stack.enter_context(without_fast_path(torch.is_grad_enabled))
            stack.enter_context(Patches([*patches.PATCHES, *patches.vision_patches()]))
            with patches.handled_by(self), self.dispatch, self:
                yield

    def shadows(self) -> Shadows:
        return patches.SHADOWS if self.builder else {"type": patches.SHADOWS["type"]}

    def declare(self, inputs: Inputs) -> dict[str, Any]:
        """Each argument as a nest with fake tensors."""
        values: Any = inputs.specs
        if self.builder is not None:
            values = self.builder.declare_inputs(inputs.specs, inputs.positional)

        def fake(spec: Any, value: Any, example: Any) -> Any:
            if not isinstance(spec, TensorSpec):
                return spec
            return self.factory.source(spec, "input", value if self.builder else None, example)

        leaves = (nest.leaves(dict(part)) for part in (inputs.specs, values, inputs.examples))
        return nest.fill(dict(inputs.specs), map(fake, *leaves))

    def __torch_function__(
        self, function: Function, types: object, args: Arguments = (), kwargs: Any = None
    ) -> Any:
        return self.call(function, args, kwargs or {})

    def call(self, function: Function, args: Arguments, kwargs: Keywords) -> Any:
        """Run one of Torch's functions. No real tensor is read or written."""
        callee = calls.identify(function)
        if callee.name in calls.DATA_READS and args and isinstance(args[0], torch.Tensor):
            return self._read(callee.name, function, args, kwargs)
        if callee.name in calls.MEMORY_WALKS:
            cause = f"Tensor.{callee.name} runs Python on each element, which a trace does not have"
            self.place.refuse(cause, VALUE_REMEDY)
        if callee.is_query:
            return self._query(callee.name, function, args, kwargs)
        if isinstance(function, internals.HigherOrderOperator):
            return self._call_higher_order(function, args)
        args, kwargs = nest.map_leaves(self._as_fake, (args, kwargs))
        if callee.target is setattr and callee.name == "data":
            return self._replace_data(*args)
        if function in _ARRAY_OPERATORS and any(isinstance(arg, np.ndarray) for arg in args):
            return _with_array(function, *args)
        if callee.target in (operator.getitem, operator.setitem):
            args = (*_select_computed(args[0], args[1]), *args[2:])
        if callee.name == "__deepcopy__":
            return args[0].clone()
        if callee.name == "contiguous" and isinstance(args[0], Fake):
            # The method does not dispatch if there is nothing to copy.
            return torch.ops.aten.contiguous.default(*args, **kwargs)
        if function is internals.pad_packed_sequence and isinstance(args[-1], torch.SymInt):
            return _pad_packed(*args)
        if function in _LITERALS and args:
            data = nest.map_leaves(tuple, args[-1], torch.Size)
            if _holds_traced(data):
                return _assemble(function, (*args[:-1], data), kwargs)
        self.dispatch.expects_false = function in _VALIDATING
        try:
            return function(*args, **kwargs)
        finally:
            self.dispatch.expects_false = False

    def call_layer(self, layer: nn.Module, args: Arguments, kwargs: Keywords) -> Any:
        path = self.model.path_of(layer)
        with inside_layer(self.builder and Builder.current(), self.place, path, layer):
            # A compiled module is traced as the module that it wraps.
            if "_orig_mod" in layer._modules:
                return layer._orig_mod(*args, **kwargs)
            return layer._call_impl(*args, **kwargs)

    def apply_function(
        self, cls: type, forward: Function, /, *args: object, **kwargs: object
    ) -> Any:
        """Run the `forward` of an autograd Function."""
        return forward(*args, **kwargs)

    def record_effect(self, function: Function, args: Arguments) -> None:
        """Called for what returns no tensor and still belongs in a written graph."""

    def enter_region(self, context: object) -> None:
        """Called as one of `regions.CONTEXTS` is entered."""

    def exit_region(self, context: object) -> None:
        """Called as it is left."""

    def cond(
        self, predicate: object, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Nest:
        if not isinstance(predicate, torch.Tensor):
            return then() if predicate else otherwise()
        results: list[Any] = []
        passed: list[Cell] = []

        def run(arm: Callable[[], Any]) -> Any:
            assertions = len(self.dispatch.assertions)
            packed = nest.pack(arm(), torch.is_tensor)
            results.append(nest.map_leaves(self.factory.adopt, packed, torch.Tensor))
            specs = [spec_of(result) for result in results]
            if not _are_alike(specs[0], specs[-1]):
                cause = f"the arms of a cond return {' and '.join(map(_describe, specs))}"
                self.place.refuse(cause, "Return the same structure, shapes and dtypes from both.")
            cells = [fake.cell for fake in nest.leaves(results[-1], Fake)]
            if self.builder is None:
                return [None] * len(cells)
            arm_graph = Builder.current().graph
            passed.extend(cell for cell in cells if cell.base.initial.node.graph is not arm_graph)
            return self.dispatch.checked([cell.read() for cell in cells], assertions)

        if self.builder is None:
            chosen, _ = run(then), run(otherwise)
        else:
            choice = self.factory.adopt(predicate).cell.read()
            chosen = ops.branch(choice, lambda: run(then), lambda: run(otherwise))
        fakes = [
            self.factory.source(fake.spec, "branch", value)
            for fake, value in zip(nest.leaves(results[0], Fake), chosen, strict=True)
        ]
        if passed:
            # What an arm returns from outside itself is the very same memory.
            mark_may_alias(*passed, *(fake.cell for fake in fakes))
        return nest.unpack(nest.fill(results[0], fakes, Fake))

    def loop(self, target: Loop, bodies: Sequence[loops.Body], operands: Arguments) -> Arguments:
        return loops.run_on_fakes(self, target, bodies, operands)

    def call_loop(self, name: str, args: Arguments) -> Any:
        """Call a higher-order operator other than `cond`."""
        if name not in ("while_loop", "scan"):
            self.place.refuse(f"{name} cannot be traced", INTERCEPT_REMEDY)
        return loops.call_scan(*args) if name == "scan" else loops.call_while_loop(*args)

    def _call_higher_order(self, function: Any, args: Arguments) -> Any:
        name = function.name()
        with self:
            return torch.cond(*args) if name == "cond" else self.call_loop(name, args)

    def _as_fake(self, leaf: object) -> Any:
        if isinstance(leaf, torch.Tensor):
            is_batched = internals.is_batched(leaf)
            return leaf if is_batched else self.factory.adopt(leaf)
        if isinstance(leaf, torch.device):
            return device_for(leaf)
        return as_untraced(leaf)

    def _replace_data(self, old: Fake, new: Fake) -> None:
        if old.spec != new.spec:
            cause = f"an assignment to .data turns {old.spec} into {new.spec}"
            self.place.refuse(cause, "Use the new tensor itself instead.")
        if old.is_from_outside:
            old.copy_(new)
        else:
            old.rebind(new)

    def _query(self, name: str, function: Function, args: Arguments, kwargs: Keywords) -> Any:
        if args and isinstance(args[0], Fake):
            if name == "data_ptr":
                self.place.refuse("a traced tensor has no address", VALUE_REMEDY)
            if name in ("stride", "storage_offset"):
                self.factory.depends_on_strides = True
                for size in args[0].dims:
                    scalars.specialise(size)
        return function(*map(as_untraced, args), **kwargs)

    def _read(self, name: str, function: Function, args: Arguments, kwargs: Keywords) -> Any:
        """A tensor's data is at hand only if it is the same in every call."""
        fakes = nest.map_leaves(self._as_fake, args)
        real = self.factory.constant_value(fakes)
        if real is None and name in _NUMBER_READS and _holds_numbers(fakes[0]):
            # Only the shadows of int() and float() can give a symbolic number.
            if self.builder is None:
                raise scalars.NeedsSymbolicShapes
            if name == "item":
                internals.check(fakes[0].numel() == 1, lambda: "only one element can be an item")
                return _items(fakes[0].reshape(()).clone())
            if name == "tolist":
                return _items(fakes[0].clone())
        if real is None:
            action = calls.DATA_READS[name]
            cause = f"{action} needs the data of a {fakes[0].spec}, which a trace does not have"
            self.place.refuse(cause, BRANCH_REMEDY if "branch" in action else VALUE_REMEDY)
        with real_tensor_mode():
            result = function(real[0].detach().clone(), *real[1:], **kwargs)
        if isinstance(result, np.ndarray):
            # A write to the array would not reach the tensor.
            result.flags.writeable = False
        return result


def _undo_seeding(seed: int, state: torch.Tensor) -> None:
    """No patch can keep a model from calling the generator's own `manual_seed`."""
    if torch.initial_seed() != seed:
        torch.set_rng_state(state)


def as_untraced(leaf: object) -> Any:
    """A traced size as Torch's own kind of number."""
    if isinstance(leaf, TracedNumber):
        return numbers.to_symint(leaf.number)
    return torch.Size(map(as_untraced, leaf)) if isinstance(leaf, torch.Size) else leaf


def spec_of(value: object) -> Nest:
    """The spec of whatever a node may hold."""

    def describe(leaf: object) -> Any:
        if isinstance(leaf, Fake):
            return leaf.spec
        if isinstance(leaf, torch.Tensor):
            with internals.DisableTorchFunction():
                return TensorSpec(leaf.shape, leaf.dtype)
        if isinstance(leaf, int | torch.SymInt) and not isinstance(leaf, bool):
            number = numbers.from_symint(as_untraced(leaf))
            is_dim = not isinstance(number, scalars.ScalarExpr | scalars.TensorItem)
            return DimSpec(number) if is_dim else None
        return None

    return nest.map_leaves(describe, nest.pack(value, torch.is_tensor))


def _are_alike(left: Any, right: Any) -> bool:
    def outline(spec: Spec) -> Nest:
        return nest.map_leaves(lambda leaf: (leaf.ndim, leaf.dtype), spec, TensorSpec)

    return outline(left) == outline(right) and ops.are_alike(*map(tensor_specs, (left, right)))


def _describe(spec: Spec) -> str:
    return str(nest.map_leaves(str, spec))


def _holds_numbers(fake: Fake) -> bool:
    dtype = fake.example.dtype
    return dtype != torch.bool and not dtype.is_complex


def _items(fake: Fake) -> Any:
    """``fake.tolist()``, with a symbolic number for each element."""
    return [*map(_items, fake.unbind())] if fake.dims else torch.ops.aten._local_scalar_dense(fake)


def _select_computed(x: object, index: object) -> tuple[Any, Any]:
    """Apply the integers in an index that are symbolic or 0-d tensors, which Torch would read."""

    def is_computed(part: object) -> bool:
        if isinstance(part, Fake):
            return not part.dims and part.dtype in (torch.int64, torch.int32)
        return isinstance(part, torch.SymInt)

    def axes_taken(part: object) -> int:
        if isinstance(part, torch.Tensor | np.ndarray) and dtypes.name_of(part.dtype) in _MASKS:
            return part.ndim
        return 0 if part is None or part is ... or isinstance(part, bool) else 1

    def with_sizes(part: slice) -> slice:
        return nest.map_leaves(lambda x: _items(x.reshape(())), part, Fake)

    parts = list(index) if isinstance(index, tuple) else [index]
    if any(isinstance(part, slice) and nest.leaves(part, Fake) for part in parts):
        index = tuple(with_sizes(part) if isinstance(part, slice) else part for part in parts)
        parts = list(index)
    if not isinstance(x, Fake) or not any(map(is_computed, parts)):
        return x, index
    for position in reversed(range(len(parts))):
        if is_computed(parts[position]):
            part, ahead = parts.pop(position), parts[:position]
            axis = sum(map(axes_taken, ahead))
            if any(other is ... for other in ahead):
                axis = -1 - sum(map(axes_taken, parts[position:]))
            number = torch.ops.aten._local_scalar_dense(part) if isinstance(part, Fake) else part
            x = x.select(axis, number)
    return x, tuple(parts)


def _pad_packed(
    data: Fake, batch_sizes: Fake, batch_first: bool, value: float, length: torch.SymInt
) -> tuple[Fake, Fake]:
    """The operator takes only a plain length, so add the times that have no sequence left first."""
    batch_sizes = nn.functional.pad(batch_sizes, (0, length - batch_sizes.shape[0]))
    return internals.pad_packed_sequence(data, batch_sizes, batch_first, value, 0)


def _with_array(function: Function, *operands: Any) -> Fake:
    """Torch leaves ``tensor + array`` to NumPy, whose promotion therefore applies."""
    names = [dtypes.name_of(operand.dtype) for operand in operands]
    dtype = getattr(torch, np.result_type(*names).name)
    return function(*(torch.as_tensor(operand).to(dtype) for operand in operands))


def _holds_traced(data: object) -> bool:
    return not isinstance(data, Fake) and any(
        isinstance(leaf, (Fake, *numbers.SYM_TYPES)) for leaf in nest.leaves(data)
    )


def _assemble(function: Function, args: Arguments, kwargs: Keywords) -> Fake:
    """``torch.tensor([n, x.sum()])``, whose elements Torch would read as Python numbers."""

    def sample(leaf: object) -> Any:
        if isinstance(leaf, Fake):
            with real_tensor_mode():
                return torch.zeros((), dtype=leaf.example.dtype)
        return scalars.example(numbers.from_symint(leaf))

    samples = nest.map_leaves(sample, args[-1])
    with real_tensor_mode():
        inferred = torch.tensor(samples)
    owner = args[0] if function is torch.Tensor.new_tensor else inferred
    dtype = kwargs.get("dtype") or owner.dtype
    elements = [
        leaf.detach().reshape(()).to(dtype)
        if isinstance(leaf, Fake)
        else torch.scalar_tensor(leaf, dtype=dtype)
        for leaf in nest.leaves(args[-1])
    ]
    return torch.stack(elements).view(inferred.shape)
