"""The modules that a written graph becomes, and how they are copied, pickled and scripted."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from types import FunctionType

import attrs
import torch
from torch import fx, nn

from crossfx.frontends.common.rebuilding import Numbered
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.trace import patches
from crossfx.frontends.torch.trace.recorder import applier
from crossfx.ir import nest
from crossfx.ir.graph import Graph
from crossfx.ir.names import import_path
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.specs import DimSpec
from crossfx.ir.written.code import write_code
from crossfx.ir.written.expressions import Dialect
from crossfx.ir.written.regions import Branch, Loop, Region


def _spell(value: object) -> str | None:
    if isinstance(value, internals.OpOverload | internals.OpOverloadPacket):
        return f"torch.ops.{value}"
    if isinstance(value, torch.device):
        return f"torch.device({str(value)!r})"
    is_named = isinstance(value, torch.dtype | torch.layout | torch.memory_format)
    return str(value) if is_named else None


def _callee(target: object) -> object:
    subject = getattr(target, "subject", target)
    return subject.apply if isinstance(subject, torch.autograd.function.FunctionMeta) else subject


DIALECT = Dialect("torch", None, "_modules", _spell, _callee)


class Holder(Numbered, nn.Module):
    """Stands where the model has a module that was traced through, and holds what that used."""


class NestedGraphs(nn.Module):
    """Runs a region, branch or loop. The layers in its bodies are registered at their own paths."""

    def __init__(
        self, target: Region | Branch | Loop, bodies: dict[str, fx.GraphModule], module_path: str
    ) -> None:
        super().__init__()
        self.target, self.bodies, self.module_path = target, bodies, module_path

    def forward(self, *operands: object) -> object:
        if isinstance(self.target, Region):
            with self.target.context():
                return self.bodies["body"](*operands)
        if isinstance(self.target, Loop):
            return self.target.run(self.bodies.values(), operands)
        predicate, *rest = operands
        then, otherwise = (functools.partial(body, *rest) for body in self.bodies.values())
        session = patches.current()
        if session is not None:
            return session.cond(predicate, then, otherwise)
        if torch.compiler.is_compiling():
            return torch.cond(predicate, lambda: then(), lambda: otherwise())
        return then() if predicate else otherwise()

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript needs the ``with`` or ``if`` written out, and each operand named."""
        graph = Graph()
        inputs = next(iter(self.bodies.values())).graph.find_nodes(op="placeholder")
        leading = [graph.placeholder("predicate") for _ in range(self.target.leading_operands)]
        operands = [graph.placeholder(x.name, spec=DimSpec(1) if x.type else None) for x in inputs]
        bodies = {role: Graph(graph) for role in self.bodies}
        for role, body in bodies.items():
            body.output(body.call_module(role, [body.placeholder(x.name) for x in operands]))
        graph.output(graph.call_function(self.target, [*leading, *operands], bodies))
        forward = write_code(graph, DIALECT).compile()
        scriptable = type("NestedGraphs", (nn.Module,), {"forward": forward})()
        for role, module in self.bodies.items():
            scriptable.add_module(role, module.__prepare_scriptable__())
        return scriptable


class TracedGraphModule(Numbered, fx.GraphModule):
    """A GraphModule whose copies keep their nodes and hooks.

    fx's own pickle traces the code again, which runs any call without tensor arguments for good,
    and its deepcopy drops the hook that checks a call.
    """

    def check_call(self, args: Arguments, kwargs: Keywords) -> None:
        """Raises InputError if the trace does not hold for these arguments."""
        for hook in self._forward_pre_hooks.values():
            hook(self, args, kwargs)

    def __prepare_scriptable__(self) -> fx.GraphModule:
        """Without the hook, which is Python, and with a dict for a result of a class of its own."""
        graph = copy.deepcopy(self.graph)
        for node in graph.nodes:
            match getattr(node.target, "made_by", None):
                case (maker, (kind, "tuple", True)) if maker is builder_of:
                    node.target, node.args = kind, tuple(node.args[0].values())
                case (maker, _) if maker is builder_of:
                    for user in list(node.users):
                        swap = functools.partial(_swapped, node, node.args[0])
                        user.args, user.kwargs = fx.map_arg((user.args, user.kwargs), swap)
                    graph.erase_node(node)
        plain = fx.GraphModule(self, graph)
        for path, holder in plain.named_modules():
            unsaved = self.get_submodule(path)._non_persistent_buffers_set
            holder._non_persistent_buffers_set |= unsaved
        return plain

    def __reduce__(self) -> tuple[object, ...]:
        return _blank, (), self.__getstate__()

    def __getstate__(self) -> Keywords:
        nodes = [
            (x.op, _portable(x.target), *fx.map_arg((x.args, x.kwargs), _Ref.to), x.name, x.type)
            for x in self.graph.nodes
        ]
        kept = ("nn_module_stack", "stack_trace")
        metas = [{key: x.meta[key] for key in kept if key in x.meta} for x in self.graph.nodes]
        state = {key: value for key, value in vars(self).items() if key not in _REGENERATED}
        return {**state, "_graph": (nodes, metas)}

    def __setstate__(self, state: Keywords) -> None:
        graph = fx.Graph()
        made: dict[str, fx.Node] = {}

        def resolve(leaf: object) -> object:
            return made[leaf.name] if isinstance(leaf, _Ref) else leaf

        for (op, target, args, kwargs, name, kind), meta in zip(*state.pop("_graph"), strict=True):
            args, kwargs = fx.node.map_aggregate((args, kwargs), resolve)
            made[name] = graph.create_node(op, target, args, kwargs, name, kind)
            made[name].meta = meta
        self.__dict__.update(state)
        self.graph = graph

    def __deepcopy__(self, memo: dict[int, object]) -> TracedGraphModule:
        twin = memo[id(self)] = _blank()
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


_REGENERATED = ("_code", "_lineno_map", "_prologue_start", "_in_spec", "_out_spec")


@attrs.frozen
class _Ref:
    """A node among the arguments of a pickled one."""

    name: str

    @classmethod
    def to(cls, node: fx.Node) -> _Ref:
        return cls(node.name)


@attrs.frozen
class _Reduced:
    """Unpickles, and copies, as ``function(*arguments)``."""

    function: Callable[..., object]
    arguments: Arguments

    def __reduce__(self) -> tuple[object, ...]:
        return self.function, self.arguments


def _swapped(old: fx.Node, new: object, node: fx.Node) -> object:
    return new if node is old else node


def _blank() -> TracedGraphModule:
    return TracedGraphModule(nn.Module(), fx.Graph())


def _portable(target: object) -> object:
    """Many of Torch's functions cannot be pickled, though they can be found by name."""
    if isinstance(getattr(target, "subject", None), torch.autograd.function.FunctionMeta):
        return _Reduced(applier, (vars(target)["subject"],))
    if isinstance(target, FunctionType) and "made_by" in vars(target):
        maker, arguments = vars(target)["made_by"]
        return _Reduced(maker, tuple(map(_portable, arguments)))
    package, _, rest = (_spell(target) or import_path(target) or "").partition(".")
    return _Reduced(_in_torch, (rest,)) if package == "torch" else target


def _in_torch(path: str) -> object:
    return operator.attrgetter(path)(torch)


@functools.cache
def stand_in(function: Callable[..., object]) -> Callable[..., object]:
    """A plain function that calls `function`, for fx to hold among the globals of its code."""

    def call(*args: object, **kwargs: object) -> object:
        return function(*args, **kwargs)

    call.__name__ = call.__qualname__ = getattr(function, "__name__", "call")
    vars(call).update(subject=function, made_by=(stand_in, (function,)))
    return call


@functools.cache
def builder_of(kind: type, form: Nest, by_keyword: bool) -> Callable[[Keywords], object]:
    """Makes a named tuple, a dataclass or another object from a dict of its fields."""

    def build(fields: Keywords) -> object:
        # Dynamo can follow the first way only.
        return kind(**fields) if by_keyword else nest.Record(kind, form, dict(fields)).build()

    vars(build).update(made_by=(builder_of, (kind, form, by_keyword)))
    return build
