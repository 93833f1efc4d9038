"""Makes the fake tensors that stand for data from outside: inputs, weights and literals."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import torch

from crossfx.errors import CrossfxWarning, Unsupported
from crossfx.frontends.common import scalars
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.model_index import ModelIndex, NamedTensor
from crossfx.frontends.torch import bridge, internals
from crossfx.frontends.torch.fake.layout import Layout
from crossfx.frontends.torch.fake.tape import Tape, real_tensor_mode
from crossfx.frontends.torch.fake.tensor import (
    OUTSIDE_ROLES,
    Fake,
    Storage,
    canonical_spec,
    outlived_value,
)
from crossfx.frontends.torch.internals import OpOverload
from crossfx.ir import dtypes
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.canonical.mutation import Cell
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.specs import TensorSpec

CPU = torch.device("cpu")
_CONSTANT_ROLES = ("literal", "constant", "buffer")


def device_for(device: torch.device | None) -> torch.device:
    """A model on the meta device is traced as it would run on the CPU."""
    return CPU if device is None or device.type == "meta" else device


def _overrides_ops(cls: type) -> bool:
    own = [base for base in cls.__mro__ if base not in torch.nn.Parameter.__mro__]
    return any({"__torch_function__", "__torch_dispatch__"} & vars(base).keys() for base in own)


class FakeTensorFactory:
    """The storages of one run. With `builds_graph`, each tensor has a cell in the Builder."""

    def __init__(self, model: ModelIndex, place: TraceLocation, builds_graph: bool) -> None:
        self.model, self.place, self.builds_graph = model, place, builds_graph
        self.tape = Tape()
        self.depends_on_strides = False
        self.outside: list[Storage] = []
        self._adopted: dict[int, tuple[torch.Tensor, Fake]] = {}
        self._snapshots: dict[Storage, tuple[torch.Tensor, bytes]] = {}

    def source(
        self, spec: TensorSpec, role: str, value: Value | None = None, data: object = None
    ) -> Fake:
        """A tensor that no ATen call made. `data` is its real value, if that is known."""
        data = bridge.from_numpy(data) if isinstance(data, np.ndarray) else data
        sizes = tuple(map(scalars.example, spec.shape))
        with internals.DisableTorchFunction():
            if isinstance(data, torch.Tensor) and data.shape == sizes:
                layout, device = Layout.of(data), device_for(data.device)
                data = None if data.is_meta else data
            else:
                layout, device, data = (
                    Layout.contiguous(sizes, getattr(torch, spec.dtype)),
                    CPU,
                    None,
                )
        if self.builds_graph and (value is None or layout.dtype.is_complex):
            value = self._as_constant(spec, layout.dtype, None if role == "input" else data)
        cell = None if value is None else Cell(value)
        fake = Fake(layout, spec.shape, Storage(self.tape, role, data=data), cell, device)
        self.tape.note_source(fake)
        if role in OUTSIDE_ROLES:
            self.outside.append(fake.storage)
        return fake

    def literal(self, tensor: torch.Tensor, may_change: bool = False) -> Fake:
        """A tensor that the model just made. One from NumPy `may_change` behind Torch's back."""
        with real_tensor_mode():
            data = self._dense(tensor).detach().clone()
            fake = self.source(bridge.spec_of(data), "literal", data=data)
            if may_change:
                self._snapshots[fake.storage] = tensor, bridge.to_numpy(tensor).tobytes()
        return fake

    def adopt(self, tensor: torch.Tensor) -> Fake:
        """The fake tensor of this run for any tensor."""
        if isinstance(tensor, Fake) and tensor.storage.tape is self.tape:
            self.depends_on_strides |= tensor.alias_set.note_read()
            if tensor.storage in self._snapshots:
                self._check_unchanged(tensor.storage)
            return tensor
        if id(tensor) not in self._adopted:
            self._adopted[id(tensor)] = tensor, self._weight(self.attribute(tensor))
        return self._adopted[id(tensor)][1]

    def attribute(self, tensor: torch.Tensor) -> NamedTensor:
        """Where the model has a real tensor. One that it does not own is given a path."""
        real = outlived_value(tensor) if isinstance(tensor, Fake) else tensor
        return self.model.named(real)

    def note(
        self, op: OpOverload, args: Arguments, kwargs: Keywords, result: object, written: list[Fake]
    ) -> None:
        """Log a call on the tape, and count its writes."""
        for fake in written:
            fake.storage.writes += 1
            fake.alias_set.note_write()
        self.tape.note(op, args, kwargs, result, [fake.storage for fake in written])

    def note_write(self, target: Fake, source: Fake) -> None:
        self.note(torch.ops.aten.copy_.default, (target, source), {}, None, [target])

    def constant_value(self, wanted: object) -> Any:
        """The nest `wanted` with real tensors, or None unless they are the same in every call."""
        history = self.tape.history(wanted)
        if not history.depends_only_on(*_CONSTANT_ROLES):
            return None
        for source in history.sources:
            if source.role == "buffer" and self.place.replayed is None:
                warnings.warn(
                    f"the model reads the data of {source.name} in Python, so the trace holds only "
                    f"while that buffer stays as it is\n  {self.place}",
                    CrossfxWarning,
                    stacklevel=2,
                )
        return history.run(wanted)

    def _as_constant(self, spec: TensorSpec, dtype: torch.dtype, data: Any) -> Value:
        lowered = canonical_spec(spec.shape, dtype)
        if data is None or lowered.dtype not in dtypes.ALL:
            cause = Unsupported("its dtype is not supported", "Convert it outside the model.")
            return Builder.current().refuse(f"a tensor of {spec.dtype}", cause, lowered)
        with real_tensor_mode():
            real = torch.view_as_real(data.resolve_conj()) if dtype.is_complex else data
            return Builder.current().constant(bridge.to_numpy(real))

    def _weight(self, attribute: NamedTensor) -> Fake:
        with internals.DisableTorchFunction():
            tensor = self._dense(attribute.tensor)
            spec = bridge.spec_of(tensor)
            load = None if tensor.is_meta else lambda: bridge.to_numpy(tensor)
            weight = Weight(attribute.path, spec, attribute.role, load, tensor.requires_grad)
        value = Builder.current().weight(weight) if self.builds_graph else None
        fake = self.source(spec, attribute.role, value, tensor)
        fake.storage.name = attribute.path
        return fake

    def _dense(self, tensor: torch.Tensor) -> torch.Tensor:
        if torch.nn.parameter.is_lazy(tensor):
            self.place.refuse(
                "a lazy layer has no weights yet", "Run the model once, then trace it."
            )
        if not bridge.is_dense(tensor) or _overrides_ops(type(tensor)):
            cause = "a tensor is sparse, nested, quantized or of a class with ops of its own"
            self.place.refuse(cause, "Make it a plain tensor, or intercept the layer that uses it.")
        return tensor

    def _check_unchanged(self, storage: Storage) -> None:
        original, snapshot = self._snapshots[storage]
        with real_tensor_mode():
            has_changed = bridge.to_numpy(original).tobytes() != snapshot
        if has_changed:
            self.place.refuse(
                "a NumPy array changed after a tensor was made to share its memory",
                "Write to the tensor instead, or make the tensor after the array is final.",
            )
