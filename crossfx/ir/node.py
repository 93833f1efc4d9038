"""One step of a graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import attrs

from crossfx.errors import GraphError, describe_place
from crossfx.ir import nest
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.source import Frame, Origin, Source, path_parts
from crossfx.ir.specs import Spec, TensorSpec

if TYPE_CHECKING:
    from crossfx.ir.graph import Graph

T = TypeVar("T")
OPCODES = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")
# A path, or the name of an input or a method; or else what a call_function node calls.
Target: TypeAlias = str | Callable[..., object]


class _Edited(property, Generic[T]):
    """A field that counts each assignment as an edit of the graph."""

    def __init__(self, slot: str) -> None:
        def assign(node: Node, value: T) -> None:
            node.graph.touch()
            setattr(node, slot, value)

        super().__init__(operator.attrgetter(slot), assign)

    if TYPE_CHECKING:

        def __get__(self, node: object, owner: type | None = None) -> T: ...  # type: ignore[override]


@attrs.define(eq=False, repr=False, getstate_setstate=False)
class Node:
    """A value and how it is computed. Make one through its `Graph`.

    `role` is "parameter", "buffer" or "constant" for a get_attr node. `parameter_count` counts
    the elements of the parameters that the node fetches, or that its layer holds. `origins` are
    the written nodes behind a canonical node. `scope` has the layer calls that were running
    when a written node was recorded. `meta` is for the user's own notes.
    """

    graph: Graph
    _name: str
    _op: str
    _target: Target
    _spec: Spec = None
    module_path: str = ""
    source: Source | None = None
    intercepted: bool = False
    role: str = ""
    parameter_count: int = 0
    origins: tuple[Origin, ...] = ()
    scope: tuple[Frame, ...] = ()
    meta: dict[str, object] = attrs.Factory(dict)
    _args: tuple[Any, ...] = attrs.field(init=False, default=())
    _kwargs: dict[str, Any] = attrs.field(init=False, factory=dict)
    _inputs: dict[Node, None] = attrs.field(init=False, factory=dict)
    _users: dict[Node, None] = attrs.field(init=False, factory=dict)
    next: Node = attrs.field(init=False, default=attrs.Factory(lambda self: self, takes_self=True))
    prev: Node = attrs.field(init=False, default=attrs.Factory(lambda self: self, takes_self=True))
    erased: bool = attrs.field(init=False, default=False)

    name = _Edited[str]("_name")
    op = _Edited[str]("_op")
    target = _Edited[Target]("_target")

    @property
    def spec(self) -> Spec:
        """What is known of the value. A node that an edit added gets it on first use."""
        if self._spec is None:
            self.graph.namespace.update_specs()
        return self._spec

    @spec.setter
    def spec(self, spec: Spec) -> None:
        self._spec = spec

    @property
    def args(self) -> tuple[Any, ...]:
        return self._args

    @args.setter
    def args(self, args: Iterable[Any]) -> None:
        self.set_arguments(args, self._kwargs)

    @property
    def kwargs(self) -> Mapping[str, Any]:
        """Read-only, so that use lists stay true: assign a new dict, or call `update_kwarg`."""
        return MappingProxyType(self._kwargs)

    @kwargs.setter
    def kwargs(self, kwargs: Mapping[str, Any]) -> None:
        self.set_arguments(self._args, kwargs)

    @property
    def arguments(self) -> tuple[Arguments, Keywords]:
        """``(args, kwargs)`` as one nest."""
        return self._args, self._kwargs

    @property
    def users(self) -> Mapping[Node, None]:
        """The nodes that take this one, as an ordered set."""
        return MappingProxyType(self._users)

    @property
    def all_input_nodes(self) -> list[Node]:
        return list(self._inputs)

    @property
    def tensor_spec(self) -> TensorSpec:
        """`spec`, for a node that is known to hold one tensor."""
        if not isinstance(self.spec, TensorSpec):
            raise GraphError(f"{self} is not known to be one tensor. Read its .spec instead.")
        return self.spec

    @property
    def kind(self) -> str:
        """One of "input", "parameter", "buffer", "constant", "layer", "data" and "output"."""
        if self.op == "get_attr":
            return self.role or "parameter"
        kinds = {"placeholder": "input", "call_module": "layer", "output": "output"}
        return kinds.get(self.op, "data")

    @property
    def place(self) -> str:
        return describe_place(self.module_path, self.source)

    def set_arguments(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> None:
        self.graph.touch()
        inputs: dict[Node, None] = {}

        def collect(node: Node) -> Node:
            inputs[node] = None
            return node

        # Mapping also copies the containers, which the caller may go on to change.
        self._args, self._kwargs = nest.map_leaves(collect, (tuple(args), dict(kwargs)), Node)
        for dropped in self._inputs.keys() - inputs.keys():
            del dropped._users[self]
        for used in inputs:
            used._users[self] = None
        self._inputs = inputs

    def update_arg(self, index: int, value: object) -> None:
        args = list(self._args)
        args[index] = value
        self.args = tuple(args)

    def update_kwarg(self, name: str, value: object) -> None:
        self.kwargs = {**self._kwargs, name: value}

    def replace_input_with(self, old: Node, new: object) -> None:
        swapped = nest.map_leaves(lambda node: new if node is old else node, self.arguments, Node)
        self.set_arguments(*swapped)

    def replace_all_uses_with(
        self, replace_with: object, delete_user_cb: Callable[[Node], bool] | None = None
    ) -> list[Node]:
        """Point this node's users at `replace_with`, and return them.

        `replace_with` itself is left alone, so a node can be put between this one and its users.
        """
        changed = [
            user
            for user in self._users
            if user is not replace_with and (delete_user_cb is None or delete_user_cb(user))
        ]
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def __getstate__(self) -> dict[str, object]:
        """Without its links, which its graph keeps: following them would overflow the stack."""
        kept = (field.name for field in attrs.fields(Node) if field.init)
        return {name: getattr(self, name) for name in (*kept, "erased")}

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return self.name


def target_of(node: Node, kind: type[T]) -> T:
    """`node.target`, for a node whose target is known to be a `kind`."""
    if not isinstance(node.target, kind):
        raise GraphError(f"{node} has the target {node.target!r}, which is no {kind.__name__}.")
    return node.target


def enclosing_layers(node: Node) -> list[str]:
    """The parts of the path of the layer whose forward makes this call."""
    return path_parts(node.module_path)[: -1 if node.op == "call_module" else None]


def target_name(target: object) -> str:
    """A target that is a string, or else its ``__name__``, if it has one."""
    return target if isinstance(target, str) else getattr(target, "__name__", "")


# What is known of a node besides its call: the arguments of its constructor that have defaults.
FACTS = [str(f.alias) for f in attrs.fields(Node) if f.init and f.default is not attrs.NOTHING]
# All that ties a node to others, which is no argument of its constructor.
LINKS = ("_args", "_kwargs", "_inputs", "_users", "next", "prev")
