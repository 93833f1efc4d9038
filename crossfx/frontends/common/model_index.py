"""The layers and tensors that a model holds or reaches, each under one path."""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import FunctionType
from typing import Any, ClassVar

import attrs
import numpy as np

from crossfx.frontends.common.interrupts import deferring_interrupts
from crossfx.frontends.common.randomness import generator_state
from crossfx.frontends.common.reachability import reachable_functions, variables
from crossfx.frontends.common.state import Snapshot
from crossfx.ir.canonical.graph import Role
from crossfx.ir.names import numbered
from crossfx.ir.source import is_internal

UNNAMED = "_tensor_constant"


@attrs.frozen(eq=False)
class NamedTensor:
    tensor: Any
    path: str
    role: Role


class ModelIndex(abc.ABC):
    """The index of `subject`, a layer or a function. What is shared goes by its first path.

    `external` has the layers and tensors that the model reaches but does not hold, as through a
    closure, and layers that an edit has put at a path. A frontend's subclass says how its
    framework keeps layers and tensors.
    """

    layer_type: ClassVar[type[Any]]
    tensor_type: ClassVar[type]
    sublayer_table: ClassVar[str]
    unsaved_buffers: ClassVar[str]
    running_mean: ClassVar[str]

    def __init__(self, subject: Any) -> None:
        self.subject = subject
        while isinstance(subject, functools.partial):
            subject = subject.func
        owner = getattr(subject, "__self__", subject)
        self.root: Any = owner if isinstance(owner, self.layer_type) else self.layer_type()
        self.external: dict[str, Any] = {}
        self._snapshots: list[Snapshot] = []
        self.reindex()
        for name, value in variables(subject) if inspect.isfunction(subject) else ():
            is_member = isinstance(value, self.layer_type) or self.is_tensor(value)
            if is_member and self.path_of(value) is None:
                self.add(name, value)
        if not isinstance(owner, self.layer_type):
            # A function has no mode of its own.
            self.root.training = any(layer.training for path, layer in self.layers if path)

    @staticmethod
    @abc.abstractmethod
    def is_framework_file(file: str) -> bool: ...

    @abc.abstractmethod
    def role_of(self, tensor: object, table: str = "", name: str = "") -> Role:
        """Of a tensor that a layer keeps under `name` in `table`, or that no layer keeps."""

    @abc.abstractmethod
    def size_of(self, tensor: object) -> int: ...

    @abc.abstractmethod
    def array_of(self, tensor: object) -> np.ndarray | None:
        """None for a tensor without data, or one that is not dense."""

    @staticmethod
    @abc.abstractmethod
    def assign(tensor: object, array: np.ndarray) -> None: ...

    @staticmethod
    @abc.abstractmethod
    def preserving_random_state() -> contextlib.AbstractContextManager[None]: ...

    def data_of(self, path: str) -> np.ndarray | None:
        return self.array_of(self.fetch(path))

    @staticmethod
    def follow(start: object, path: str) -> Any:
        """What lies at `path` below a layer. Raises AttributeError."""
        return functools.reduce(getattr, path.split(".") if path else (), start)

    def is_tensor(self, value: object) -> bool:
        """Not fooled by a stand-in that only claims the class."""
        return issubclass(type(value), self.tensor_type)

    @property
    def layers(self) -> list[tuple[str, Any]]:
        return list(self._layers.values())

    @property
    def tensors(self) -> list[NamedTensor]:
        return list(self._tensors.values())

    def is_users_file(self, file: str) -> bool:
        return not is_internal(file) and not self.is_framework_file(file)

    @functools.cached_property
    def functions(self) -> list[FunctionType]:
        """The user's own code that the model may run."""
        models = [self.subject, *(layer for _, layer in self.layers)]
        return reachable_functions(models, self.is_users_file)

    def reindex(self) -> None:
        """See the layers and tensors that the model has now."""
        self._layers: dict[int, tuple[str, Any]] = {}
        self._tensors: dict[int, NamedTensor] = {}
        self._index("", self.root)
        for path, member in self.external.items():
            self._index(path, member)

    def path_of(self, member: object) -> str | None:
        if id(member) in self._tensors:
            return self._tensors[id(member)].path
        return self._layers[id(member)][0] if id(member) in self._layers else None

    def named(self, tensor: object) -> NamedTensor:
        """A tensor that the index lacks is added to it."""
        if id(tensor) not in self._tensors:
            self.add(UNNAMED, tensor)
        return self._tensors[id(tensor)]

    def has_weights(self, layer: Any) -> bool:
        return bool([*layer.parameters(), *layer.buffers()])

    def add(self, stem: str, member: object) -> str:
        """Give a path to something that the model uses and does not hold."""
        names = numbered(stem, len(self.external))
        path = next(n for n in names if n not in self.external and not hasattr(self.root, n))
        self.external[path] = member
        self._index(path, member)
        for snapshot in () if self.is_tensor(member) else self._snapshots:
            snapshot.include(path, member)
        return path

    def fetch(self, path: str) -> Any:
        """Looks in the live model, so that an edit can name a layer that was added since."""
        prefix = path
        while prefix and prefix not in self.external:
            prefix = prefix.rpartition(".")[0]
        return self.follow(self.external.get(prefix, self.root), path[len(prefix) :].lstrip("."))

    def layers_in(self, top: object) -> list[Any]:
        return [layer for _, layer in self.walk(top, self.path_of(top) or "?")]

    def walk(self, top: object, path: str) -> Iterator[tuple[str, Any]]:
        """`top` and the layers in it, once each, with their paths."""
        seen: set[int] = set()
        pending = [(path, top)]
        while pending:
            path, layer = pending.pop()
            layer = self.external.get(path, layer) if seen else layer
            if layer is not None and id(layer) not in seen:
                seen.add(id(layer))
                yield path, layer
                inner = getattr(layer, self.sublayer_table).items()
                pending += reversed([(join(path, name), sublayer) for name, sublayer in inner])

    def parameter_count(self, member: object) -> int:
        held = [member]
        if isinstance(member, self.layer_type):
            held = [p for layer in self.layers_in(member) for _, p in layer._parameters.items()]
        found = {self._tensors[id(tensor)] for tensor in held if id(tensor) in self._tensors}
        return sum(self.size_of(named.tensor) for named in found if named.role == "parameter")

    def snapshot(self) -> Snapshot:
        """Of the layers' attributes, and of the variables of the model's functions."""
        snapshot = Snapshot((self.tensor_type,), self.is_users_file)
        for path, member in {"": self.root, **self.external}.items():
            if not self.is_tensor(member):
                snapshot.include(path, member)
        snapshot.include("", self.subject)
        for function in self.functions:
            snapshot.include_variables(function)
        return snapshot

    @contextlib.contextmanager
    def preserved(self) -> Iterator[Snapshot]:
        """Undo what the block does to the model. The snapshot covers layers added in it too."""
        with deferring_interrupts(self.is_users_file):
            self._snapshots.append(snapshot := self.snapshot())
            try:
                yield snapshot
            finally:
                self._snapshots.remove(snapshot)
                snapshot.restore()

    @contextlib.contextmanager
    def preserving_data(self, parameters_too: bool = False) -> Iterator[None]:
        """What a run on real tensors needs besides: it may update buffers and draw numbers."""
        generators = generator_state()
        kept = [
            named.tensor for named in self.tensors if parameters_too or named.role != "parameter"
        ]
        copies = [(t, array.copy()) for t in kept if (array := self.array_of(t)) is not None]
        try:
            with self.preserving_random_state():
                yield
        finally:
            generators.restore()
            for tensor, copy in copies:
                if np.asarray(self.array_of(tensor)).tobytes() != copy.tobytes():
                    self.assign(tensor, copy)

    def changed_attributes(self, top: object) -> list[str]:
        """Of a layer and those in it, since the innermost `preserved` block began."""
        changed = self._snapshots[-1].changed_attributes
        return [name for layer in self.layers_in(top) for name in changed(layer)]

    def _index(self, prefix: str, member: object) -> None:
        if self.is_tensor(member):
            self._tensors.setdefault(id(member), NamedTensor(member, prefix, self.role_of(member)))
            return
        layers = list(self.walk(member, prefix))
        for path, layer in layers:
            self._layers.setdefault(id(layer), (path, layer))
        for table, (path, layer) in itertools.product(_TENSOR_TABLES, layers):
            for name, tensor in getattr(layer, table).items():
                if self.is_tensor(tensor) and id(tensor) not in self._tensors:
                    role = self.role_of(tensor, table, name)
                    self._tensors[id(tensor)] = NamedTensor(tensor, join(path, name), role)


_TENSOR_TABLES = ("_parameters", "_buffers", "__dict__")


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
