"""Reads a graph from Dynamo, and makes of it a module that crossfx can trace.

Dynamo's graph takes everything as an argument: inputs, weights, sizes and Python floats. Each node
has a fake tensor that gives eager's strides, storage and need of a gradient.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Sequence

import torch
from torch import fx, nn

from crossfx.frontends.torch import internals
from crossfx.ir.nest import Nest


class ArgumentKind(enum.Enum):
    INPUT = enum.auto()
    WEIGHT = enum.auto()  # A parameter or buffer that the graph only reads.
    SIZE = enum.auto()  # An int that varies.
    NUMBER = enum.auto()  # A Python float, which Dynamo has put in a tensor.
    UNUSED = enum.auto()


def example_value(node: object) -> Nest:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else node


class DynamoGraph:
    """`kinds` has one entry for each argument, and `switches` the calls that set Torch's modes."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.module = module
        self.placeholders: list[fx.Node] = module.graph.find_nodes(op="placeholder")
        self.arguments = [example_value(node) for node in self.placeholders]
        self.results = [example_value(node) for node in module.graph.output_node().args[0]]
        self.kinds = [_kind_of(node) for node in self.placeholders]
        self.switches = [node for node in module.graph.nodes if _is_switch(node)]

    def positions(self, *kinds: ArgumentKind) -> list[int]:
        return [position for position, kind in enumerate(self.kinds) if kind in kinds]

    def varying_axes(self, positions: Sequence[int]) -> dict[int | str, dict[int, str]]:
        """`dynamic` for these arguments. A size is passed as the first axis of an empty tensor."""
        names: dict[str, str] = {}
        dynamic: dict[int | str, dict[int, str]] = {}
        for index, position in enumerate(positions):
            value = self.arguments[position]
            axes = {
                axis: names.setdefault(str(size), f"size{len(names)}")
                for axis, size in enumerate(value.shape if torch.is_tensor(value) else [value])
                if isinstance(size, torch.SymInt) and not size.node.expr.is_number
            }
            dynamic.update({index: axes} if axes else {})
        return dynamic

    def specialised(self, args: Sequence[Nest], passed: Collection[int]) -> fx.GraphModule:
        """A module of the arguments at the positions `passed`, with the others built in."""
        graph, root = fx.Graph(), nn.Module()
        values: dict[fx.Node, Nest] = {
            self.placeholders[p]: graph.placeholder(self.placeholders[p].name) for p in passed
        }
        for position, (node, arg) in enumerate(zip(self.placeholders, args, strict=True)):
            if position in passed and self.kinds[position] is ArgumentKind.SIZE:
                values[node] = graph.call_method("size", (values[node], 0))
            elif self.kinds[position] is ArgumentKind.NUMBER:
                values.update(dict.fromkeys(node.users, arg.item()))
            elif position not in passed and self.kinds[position] is ArgumentKind.WEIGHT:
                root.register_buffer(node.name, arg.detach())
                values[node] = graph.get_attr(node.name)
            elif position not in passed:
                values[node] = arg
        # Dynamo guards on the caller's autocast, so this graph sees no other.
        autocast = ("cpu", torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu"))
        outer = graph.call_function(internals.enter_autocast, autocast) if autocast[2] else None
        for node in self.module.graph.nodes:
            if node.op in ("get_attr", "call_module"):
                setattr(root, node.target, getattr(self.module, node.target))
            if node.op == "output" and outer:
                graph.call_function(internals.exit_autocast, (outer,))
            # Grad modes change no value, and the fake results say which need a gradient.
            is_dropped = node.op == "placeholder" or node.target in internals.GRAD_MODE_CALLS
            if node not in values and not is_dropped:
                values[node] = graph.node_copy(node, values.__getitem__)
        return fx.GraphModule(root, graph)

    def set_modes(self) -> None:
        """Make the calls that switch a mode, such as gradients, which a graph may leave on."""
        values: dict[fx.Node, object] = {}
        for node in self.switches:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **kwargs)


def _kind_of(node: fx.Node) -> ArgumentKind:
    value = example_value(node)
    if not node.users:
        return ArgumentKind.UNUSED
    if not torch.is_tensor(value):
        return ArgumentKind.SIZE
    if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False) and all(
        user.target == "item" for user in node.users
    ):
        return ArgumentKind.NUMBER
    is_member = isinstance(value, nn.Parameter) or "_buffers_" in node.name
    return ArgumentKind.WEIGHT if is_member and not is_written(value) else ArgumentKind.INPUT


def is_written(fake: torch.Tensor) -> bool:
    return not fake.is_inference() and fake._version > 0


def _is_switch(node: fx.Node) -> bool:
    """A call that neither takes nor gives a tensor or a size is there for its effect."""
    return (
        node.op == "call_function"
        and example_value(node) is None
        and all(map(_is_switch, node.all_input_nodes))
    )
