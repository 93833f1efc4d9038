"""Runs each ATen call on fake tensors: its layout always, and its canonical ops in a Builder."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from crossfx.errors import INTERCEPT_REMEDY, ShapeError, Unsupported
from crossfx.frontends.common import scalars
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.fake import binding, layout, numbers, variants
from crossfx.frontends.torch.fake.canonicalize import CallCanonicalizer
from crossfx.frontends.torch.fake.factory import CPU, FakeTensorFactory, device_for
from crossfx.frontends.torch.fake.layout import Result
from crossfx.frontends.torch.fake.tape import real_tensor_mode
from crossfx.frontends.torch.fake.tensor import QUERIES, Fake, Storage, example_of, sizes_in
from crossfx.frontends.torch.internals import DispatchKey, OpOverload, TorchDispatchMode
from crossfx.frontends.torch.rules.table import decomposition_for, rule_for
from crossfx.ir import dims, nest, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.mutation import Cell
from crossfx.ir.dims import Shape
from crossfx.ir.nest import Arguments, Function, Keywords, Nest
from crossfx.ir.proxy import BRANCH_REMEDY

aten = torch.ops.aten

_READS_STRIDES = (aten.as_strided, aten.as_strided_, aten.as_strided_copy, aten.as_strided_scatter)
# No tag says so of these.
_READS_DATA = {
    *(aten.one_hot.default, aten._pack_padded_sequence.default, aten._pad_packed_sequence.default),
    *(aten.lstm.data, aten.gru.data, aten.rnn_tanh.data, aten.rnn_relu.data),
}
_VIEW_OR_COPY = (aten.reshape, aten.flatten, aten.contiguous)


class FakeDispatch(TorchDispatchMode):
    """`on_direct_aten_call`, when set, is given each call that no other call here has led to.

    `assertions` collects the conditions that the model asks to have checked, with their messages.
    While `expects_false`, a branch on data is known to guard an error, and becomes one of them.
    """

    def __init__(self, factory: FakeTensorFactory) -> None:
        super().__init__()
        self.factory = factory
        self.on_direct_aten_call: Callable[[Any, Arguments, Keywords], Any] | None = None
        self.assertions: list[tuple[Value, str]] = []
        self.expects_false = False
        self._running: list[Any] = []
        self._autocasts = False
        self._canonicalizer = CallCanonicalizer(factory, self._running, self._expand)
        self._special: dict[Any, Callable[..., Any]] = {
            aten.lift_fresh.default: self._lift,
            aten._local_scalar_dense.default: self._element,
            aten._assert_async.default: self._assert,
            aten._assert_async.msg: self._assert,
            aten._assert_scalar.default: lambda truth, message: internals.check(
                truth, lambda: message
            ),
            aten._assert_tensor_metadata.default: lambda *args, **kwargs: None,
            aten.resize_.default: self._resize,
        }

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Arguments = (), kwargs: Any = None
    ) -> Any:
        if op in QUERIES:
            return QUERIES[op](*args)
        if op.namespace == "profiler":
            return op(*args, **kwargs or {})
        if self.on_direct_aten_call is not None:
            return self.on_direct_aten_call(op, args, kwargs or {})
        if not self._running:
            with torch.overrides.enable_reentrant_dispatch():
                self._autocasts = torch.is_autocast_enabled("cpu")
        self._running.append(op)
        try:
            with internals.DisableTorchFunction():
                return self._run(op, args, kwargs or {})
        finally:
            self._running.pop()

    def _run(self, op: OpOverload, args: Arguments, kwargs: Keywords) -> Any:
        if op is not aten.lift_fresh.default:
            args, kwargs = nest.map_leaves(self.factory.adopt, (args, kwargs), torch.Tensor)
        if any(
            scalars.depends_on_data(n.node.number)
            for n in nest.leaves((args, kwargs), torch.SymInt)
        ):
            args, kwargs = binding.with_sizes(op, args, kwargs)
        if op.overloadpacket in _READS_STRIDES and len(self._running) == 1:
            self.factory.depends_on_strides = True
        if op in self._special:
            return self._special[op](*args, **kwargs)
        definition = variants.definition_of(op)
        # Autocast may apply to the ops inside this one.
        if definition and self._autocasts and not internals.has_kernel(op, DispatchKey.AutocastCPU):
            return self._expand(definition, args, kwargs, autocasts=True)
        if variants.written_arguments(op) and variants.functional_variant(op):
            return self._run_in_place(op, args, kwargs)
        if decomposition := decomposition_for(op):
            try:
                result = self._expand(decomposition, args, kwargs)
            except Unsupported as cause:
                return self._compute(op, args, kwargs, cause)
            if result is not NotImplemented:
                return result
        if definition and (not rule_for(op) or _involves_complex(args, kwargs)):
            return self._expand(definition, args, kwargs)
        return self._compute(op, args, kwargs)

    def _expand(
        self, function: Function, args: Arguments, kwargs: Keywords, autocasts: bool = False
    ) -> Any:
        outer, self._autocasts = self._autocasts, autocasts
        try:
            with self, internals.ExcludeDispatchKey(DispatchKey.AutocastCPU, not autocasts):
                return function(*args, **kwargs)
        finally:
            self._autocasts = outer

    def _compute(
        self, op: OpOverload, args: Arguments, kwargs: Keywords, cause: Unsupported | None = None
    ) -> Any:
        """One call that is not taken apart any further, unless it has no rule to lower it."""
        arguments = binding.bind(op, args, kwargs)
        binding.refuse_needed_data(op, arguments)
        try:
            described = layout.infer(op, args, kwargs, example_of)
        except Exception as error:
            if _needs_data(op, error) and (folded := self._fold(op, args, kwargs)) is not None:
                return folded
            described, cells = self._compute_by_rule(op, args, kwargs, error)
        else:
            results = nest.leaves(described, Result)
            cells = [None] * len(results)
            if self.factory.builds_graph:
                cells = self._canonicalizer.cells(op, args, kwargs, results, cause)
        results = nest.leaves(described, Result)
        made = map(functools.partial(self._make, args, kwargs), results, cells)
        returned = nest.fill(described, made, Result)
        if op.overloadpacket in _VIEW_OR_COPY:
            original, is_copy = args[0], not results[0].aliases_first_argument
            returned = original.alias() if returned is original else returned
            returned.alias_set = original.alias_set.branch(original.example, original.dims, is_copy)
        written = nest.leaves([arguments.get(n) for n in variants.written_arguments(op)], Fake)
        self.factory.note(op, args, kwargs, returned, written)
        for fake in written if self.factory.builds_graph else ():
            spec = fake.cell.initial.spec
            self._store(
                op, fake, self._canonicalizer.stand_in(op, cause or Unsupported(), spec, args)
            )
        return returned

    def _make(self, args: Arguments, kwargs: Keywords, result: Result, cell: Cell | None) -> Fake:
        # Dropout in eval mode returns its argument, but its node must stay in the canonical graph.
        if result.is_first_argument and (cell is None or cell.read() is args[0].cell.read()):
            return args[0]
        shape: Shape = result.layout.shape
        if cell is not None:
            shape = cell.initial.shape[: len(shape)]
        storage = args[0].storage if result.aliases_first_argument else Storage(self.factory.tape)
        devices = [fake.real_device for fake in nest.leaves(args, Fake) if fake.real_device != CPU]
        asked = nest.leaves((args, kwargs), torch.device)
        fake = Fake(
            result.layout, shape, storage, cell, device_for(next(iter(asked + devices), None))
        )
        if result.aliases_first_argument:
            fake.alias_set = args[0].alias_set
        return fake

    def _fold(self, op: OpOverload, args: Arguments, kwargs: Keywords) -> Nest:
        """The call's real result, if its operands are the same in every call."""
        constants = self.factory.constant_value((args, kwargs))
        if constants is None or variants.written_arguments(op):
            return None
        with real_tensor_mode():
            real = nest.pack(op(*constants[0], **constants[1]), torch.is_tensor)
        return nest.unpack(nest.map_leaves(self.factory.literal, real, torch.Tensor))

    def _compute_by_rule(
        self, op: OpOverload, args: Arguments, kwargs: Keywords, error: Exception
    ) -> tuple[Any, Sequence[Cell | None]]:
        """For a call whose meta kernel needs the data, or a size that depends on it."""
        place, name = self.factory.place, self._running[0].overloadpacket
        sizes = sizes_in((args, kwargs))
        if not _needs_data(op, error) and not any(map(dims.is_data_dependent, sizes)):
            raise error
        if (rule := rule_for(op)) is None:
            is_value = torch.Tag.data_dependent_output in op.tags
            cause = f"Torch cannot tell the result of {name} without the data"
            place.refuse(cause, BRANCH_REMEDY if is_value else INTERCEPT_REMEDY)
        if not self.factory.builds_graph:
            raise scalars.NeedsSymbolicShapes
        try:
            return self._canonicalizer.without_layouts(op, rule, args, kwargs)
        except (Unsupported, ShapeError) as fault:
            place.refuse(f"{name} cannot be traced with these operands: {fault}", INTERCEPT_REMEDY)

    def _run_in_place(self, op: OpOverload, args: Arguments, kwargs: Keywords) -> Any:
        arguments = binding.bind(op, args, kwargs)
        names = variants.written_arguments(op)
        targets = nest.leaves([arguments[name] for name in names], Fake)
        inputs = {name: value for name, value in kwargs.items() if name not in names}
        results = nest.leaves(self._expand(variants.functional_variant(op), args, inputs), Fake)
        for target, result in zip(targets, results, strict=True):
            if torch.Tag.inplace_view in op.tags:
                self._reshape_in_place(target, result)
                continue
            if not torch.can_cast(result.dtype, target.dtype):
                raise RuntimeError(f"result type {result.dtype} can't be cast to {target.dtype}")
            if len(inputs) < len(kwargs) and target.example.shape != result.example.shape:
                self._resize(target, result.shape)
            self._overwrite(op, target, result)
        if len(op._schema.returns) != 1:
            return tuple(targets) if op._schema.returns else None
        return targets[0]

    def _overwrite(self, op: OpOverload, target: Fake, source: Fake) -> None:
        is_known = not any(map(dims.is_data_dependent, sizes_in((target, source))))
        if is_known and target.example.shape != source.example.shape:
            raise RuntimeError(f"{source.spec} does not fit in place of {target.spec}")
        self.factory.note_write(target, source)
        if self.factory.builds_graph:
            self._store(op, target, source.cell.read())

    def _store(self, op: OpOverload, target: Fake, value: Value) -> None:
        try:
            target.cell.write(value)
        except (Unsupported, ShapeError) as cause:
            self._canonicalizer.stand_in(op, cause, None, ())

    def _reshape_in_place(self, target: Fake, result: Fake) -> None:
        if target.example == result.example and target.storage is result.storage:
            return
        if target.is_from_outside:
            cause = f"{self._running[0].overloadpacket} reshapes an input or a weight in place"
            self.factory.place.refuse(cause, "Use the form that returns a new tensor.")
        target.rebind(result)

    def _resize(self, target: Fake, size: Any, memory_format: object = None) -> Fake:
        if tuple(map(example_of, size)) == target.example.shape:
            return target
        if 0 not in target.example.shape:
            self.factory.place.refuse("a tensor is resized in place", "Make a new tensor instead.")
        self._reshape_in_place(target, self._expand(target.new_empty, (size,), {}))
        return target

    def checked(self, values: list[Value], since: int = 0) -> list[Value]:
        """`values`, with the assertions from position `since` on the way to the first of them."""
        for truth, message in self.assertions[since:] if values else ():
            values[0] = ops.check(values[0], ops.cast(truth, dtype="bool"), message=message)
        del self.assertions[since:]
        return values

    def _lift(self, tensor: torch.Tensor) -> Fake:
        return tensor if isinstance(tensor, Fake) else self.factory.literal(tensor)

    def _element(self, fake: Fake) -> Any:
        real = self.factory.constant_value(fake)
        if real is None and self.expects_false and fake.dtype == torch.bool:
            message = "the inputs of a loss are out of its range"
            self._expand(lambda: internals.assert_async(~fake, message), (), {})
            return False
        if real is None:
            kind = float if fake.is_floating_point() else bool if fake.dtype == torch.bool else int
            read = Cell(fake.cell.read()).read if self.factory.builds_graph else None
            item = scalars.TensorItem(kind, read, lambda: fake)
            return numbers.to_symint(item)
        with real_tensor_mode():
            return real.item()

    def _assert(self, truth: Fake, message: str = "an assertion in the model failed") -> None:
        if self.factory.builds_graph:
            self.assertions.append((truth.cell.read(), f"{message}\n  {self.factory.place}"))


def _needs_data(op: OpOverload, error: Exception) -> bool:
    """Whether a meta kernel failed for want of data, or does not exist, whatever the sizes."""
    if op is aten.index.Tensor:
        return False  # Masks have been replaced by positions.
    tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    is_known = op in _READS_DATA or not tags.isdisjoint(op.tags)
    has_own_rule = op.namespace != "aten" and rule_for(op) is not None
    return is_known or has_own_rule or isinstance(error, NotImplementedError)


def _involves_complex(args: Arguments, kwargs: Keywords) -> bool:
    def is_complex(leaf: object) -> bool:
        dtype = leaf.example.dtype if isinstance(leaf, Fake) else leaf
        return isinstance(leaf, complex) or (isinstance(dtype, torch.dtype) and dtype.is_complex)

    return any(map(is_complex, nest.leaves((args, kwargs))))
