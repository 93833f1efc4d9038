"""The layers and tensors that a model owns, by path."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import attrs
import torch
from torch import nn
from torch.nn.utils import parametrize

from crossfx.frontends.common.state import Change, Snapshot
from crossfx.ir.canonical.graph import Role

_BUILT_IN = ("torch.nn.", "torch.ao.nn.", "torch.jit.")


@attrs.frozen(eq=False)
class Attribute:
    tensor: torch.Tensor
    path: str
    role: Role


class Model:
    """A module or a function, with the layers and tensors that it uses from elsewhere.

    A layer or tensor that is shared goes by the first of its paths.
    """

    def __init__(self, subject: Any) -> None:
        self.subject = subject
        while isinstance(subject, functools.partial):
            subject = subject.func
        owner = getattr(subject, "__self__", subject)
        self.root: nn.Module = owner if isinstance(owner, nn.Module) else nn.Module()
        self.extras: dict[str, Any] = {}
        self._snapshots: list[Snapshot] = []
        self.reindex()
        for name, value in _variables(subject):
            if isinstance(value, nn.Module | torch.Tensor) and not self._is_known(value):
                self.add(name, value)

    def reindex(self) -> None:
        """See the layers and tensors that the model has now."""
        self._layers: dict[int, tuple[str, nn.Module]] = {}
        self._tensors: dict[int, Attribute] = {}
        for path, value in {"": self.root, **self.extras}.items():
            self._index(path, value)

    @property
    def layers(self) -> list[tuple[str, nn.Module]]:
        return list(self._layers.values())

    @contextlib.contextmanager
    def preserved(self) -> Iterator[list[Change]]:
        """Undo what happens to the layers' attributes. The list is filled in as the block ends."""
        changes: list[Change] = []
        self._snapshots.append(Snapshot((torch.Tensor, nn.Module)))
        self._include(self.layers)
        try:
            yield changes
        finally:
            changes += self._snapshots.pop().restore()

    def changed_attributes(self, layer: nn.Module) -> list[str]:
        """Of `layer` and those in it, since the innermost `preserved` block began."""
        snapshot = self._snapshots[-1]
        return [name for inner in layer.modules() for name in snapshot.changed_attributes(inner)]

    def path_of(self, layer: nn.Module) -> str | None:
        return self._layers[id(layer)][0] if id(layer) in self._layers else None

    def attribute(self, tensor: torch.Tensor) -> Attribute | None:
        return self._tensors.get(id(tensor))

    def add(self, stem: str, value: nn.Module | torch.Tensor) -> str:
        """Give a path to something that the model uses and does not own."""
        names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(len(self.extras))))
        path = next(n for n in names if n not in self.extras and not hasattr(self.root, n))
        self.extras[path] = value
        self._index(path, value)
        if isinstance(value, nn.Module):
            self._include(list(value.named_modules(prefix=path)))
        return path

    def fetch(self, path: str) -> Any:
        first, *rest = path.split(".")
        start = self.extras[first] if first in self.extras else getattr(self.root, first)
        return functools.reduce(getattr, rest, start)

    def _include(self, layers: list[tuple[str, nn.Module]]) -> None:
        for snapshot, (path, layer) in itertools.product(self._snapshots, layers):
            snapshot.include(path, layer)

    def _is_known(self, value: Any) -> bool:
        return id(value) in self._layers or id(value) in self._tensors

    def _index(self, prefix: str, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            role: Role = "parameter" if isinstance(value, nn.Parameter) else "constant"
            self._tensors.setdefault(id(value), Attribute(value, prefix, role))
            return
        layers = list(value.named_modules(prefix=prefix))
        for path, layer in layers:
            self._layers.setdefault(id(layer), (path, layer))
        stores: dict[Role, str] = {
            "parameter": "_parameters",
            "buffer": "_buffers",
            "constant": "__dict__",
        }
        for (role, store), (path, layer) in itertools.product(stores.items(), layers):
            for name, tensor in getattr(layer, store).items():
                if isinstance(tensor, torch.Tensor):
                    attribute = Attribute(tensor, join(path, name), role)
                    self._tensors.setdefault(id(tensor), attribute)


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def is_built_in(layer: nn.Module) -> bool:
    return parametrize.type_before_parametrizations(layer).__module__.startswith(_BUILT_IN)


def parameter_count(value: nn.Module | torch.Tensor) -> int:
    parameters = value.parameters() if isinstance(value, nn.Module) else [value]
    return sum(p.numel() for p in parameters if isinstance(p, nn.Parameter))


def _variables(function: Any) -> Iterator[tuple[str, Any]]:
    """What a function closes over or names among its globals, which gives those good paths."""
    if not inspect.isfunction(function):
        return
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            yield name, cell.cell_contents
    yield from ((name, function.__globals__.get(name)) for name in code.co_names)
