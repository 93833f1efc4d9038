"""Runs a flat graph in NumPy, lazily, so that values can be replaced and what follows run again."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from crossfx.comparison.graph.flat import (
    FlatGraph,
    OutputPicker,
    is_tensor,
    loses_precision,
    shape_of,
)
from crossfx.comparison.graph.slots import WeightSet, read, sources
from crossfx.comparison.numerics.tolerance import is_float
from crossfx.errors import CrossfxError
from crossfx.ir import dtypes, nest, ops
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, data_symbols_in, sizes_bound_by
from crossfx.ir.canonical.op import HigherOrder, Op
from crossfx.ir.canonical.rewrite import fix_sizes
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.ops.selection import assert_size, dynamic_iota
from crossfx.ir.specs import named_sizes

# Given an intercepted call, its arguments as arrays and the weights to use: its result.
CallOpaque = Callable[[Node, Arguments, Keywords, WeightSet], Any]


class Run:
    """The values of one graph on one set of inputs and weights.

    A value is None where it is unknown: there is no data, or its op rejected its operands.
    `failures` holds the ops that did so with no cause, on operands like those they were traced on.
    With `wide`, floats are carried in float64. Subclasses may watch `accept` and `discard`.
    """

    def __init__(
        self,
        flat: FlatGraph,
        weights: WeightSet,
        inputs: Mapping[Node, np.ndarray] | None,
        call_opaque: CallOpaque,
        wide: bool = True,
    ) -> None:
        self.flat, self.weights, self.wide = flat, weights, wide
        self.inputs, self.call_opaque = inputs, call_opaque
        self.failures: dict[Node, Exception] = {}
        self._binders = {symbol: node for node in flat.nodes for symbol in sizes_bound_by(node)}
        self._values: dict[Node, Any] = {}
        self._pinned: dict[Node, Any] = {}
        self._rerouted: dict[tuple[Node, Node], Any] = {}

    def accept(self, node: Node, value: object) -> Any:
        """What to keep as the value of `node`, which has just been computed."""
        return value

    def discard(self, node: Node) -> None:
        """The value of `node` is about to be dropped."""

    def __getitem__(self, node: Node) -> Any:
        if node in self.flat.weight_only:
            return self._read(node)
        pending = [node]
        while pending:
            current = pending[-1]
            if current in self._values:
                pending.pop()
            elif current in self._pinned:
                self._values[current] = self.accept(current, self._pinned[current])
            elif missing := [x for x in self.flat.operands(current) if x not in self._values]:
                pending += reversed(missing)
            else:
                self._values[current] = self.accept(current, self.compute(current))
        return self._values[node]

    def operand(self, user: Node, used: Node) -> Any:
        """The value of `used` as `user` gets it."""
        return self._rerouted[user, used] if (user, used) in self._rerouted else self[used]

    def compute(
        self, node: Node, arguments: object = None, replaced: Mapping[Node, Any] | None = None
    ) -> Nest:
        """The result of `node`, perhaps with other `arguments` or `replaced` operands."""
        if node.op == "placeholder":
            return None if self.inputs is None else self._carried(self.inputs[node], node)
        if node.op == "get_attr":
            return self._read(node)
        operands = {
            used: replaced[used] if replaced and used in replaced else self.operand(node, used)
            for used in node.all_input_nodes
        }
        if any(value is None for value in operands.values()):
            return None
        args, kwargs = nest.map_leaves(operands.__getitem__, arguments or node.arguments, Node)
        try:
            return nest.map_leaves(self._carried, self._call(node, args, kwargs), np.ndarray)
        except (CrossfxError, IndexError, ValueError) as error:
            # A trial, or a fault that changes shapes, gives an op what it was not traced for.
            is_trial = arguments or replaced or self._pinned or self._rerouted
            shapes = [(shape_of(x), value.shape) for x, value in operands.items() if is_tensor(x)]
            if not is_trial and all(traced == given for traced, given in shapes):
                self.failures[node] = error
            return None

    def pin(self, node: Node, value: object) -> None:
        """Give `node` this value from now on, or with None its own again."""
        self.forget(node)
        _set_or_remove(self._pinned, node, value)

    def reroute(self, user: Node, used: Node, value: object) -> None:
        """Give `user` alone this value for `used`, or with None the true one again."""
        self.forget(user)
        _set_or_remove(self._rerouted, (user, used), value)

    def forget(self, node: Node) -> None:
        """Drop the value of `node` and all that was computed from it."""
        pending = [node]
        while pending:
            current = pending.pop()
            if current in self._values:
                self.discard(current)
                del self._values[current]
                pending += [user for user in current.users if user not in self._pinned]

    def fork(self) -> Run:
        """A run with the same values, to try changes on."""
        twin = Run(self.flat, self.weights, self.inputs, self.call_opaque, self.wide)
        twin._values.update(self._values)
        return twin

    def _data_sizes(self, node: Node) -> dict[str, int]:
        """The values of the data-dependent sizes that `node` mentions."""
        binders = {name: self._binders[name] for name in data_symbols_in(node.arguments)}
        found = {name: named_sizes(x.spec, self[x]) for name, x in binders.items()}
        return {name: sizes[name] for name, sizes in found.items() if name in sizes}

    def _read(self, node: Node) -> np.ndarray | None:
        if self.inputs is None and node in self.flat.weight_only:
            return None
        has_data = self.weights.has_data(target_of(source, str) for source in sources(node))
        return self._carried(read(node, self.weights), node) if has_data else None

    def _carried(self, array: np.ndarray, node: Node | None = None) -> np.ndarray:
        if self.wide and is_float(array):
            return array.astype(np.float64, copy=False)
        return array if node is None else as_traced(array, node)

    def _call(self, node: Node, args: Arguments, kwargs: Keywords) -> Any:
        op = node.target
        if op is assert_size:
            return None
        if self._binders and op is not dynamic_iota:
            args, kwargs = fix_sizes((args, kwargs), self._data_sizes(node))
        if op is operator.getitem:
            return nest.item(*args)
        if isinstance(op, OutputPicker):
            return op(*map(as_traced, args, node.args))
        if isinstance(op, Opaque):
            return self.call_opaque(node, args, kwargs, self.weights)
        if op is ops.bitcast:
            args = (as_traced(args[0], node.args[0]),)
        if op is ops.cast and self.wide and node.tensor_spec.dtype in dtypes.FLOATS:
            kwargs = kwargs if loses_precision(node) else {"dtype": "float64"}
        if self.inputs is None and _is_large(node):
            return None
        if isinstance(op, HigherOrder):
            # A loop that is not unrolled runs in its own dtypes.
            bodies = nest.map_leaves(_as_function, kwargs, CanonicalGraph)
            return op.numpy(*map(as_traced, args, node.args), **bodies)
        return reference.evaluate(target_of(node, Op), args, kwargs)


def _as_function(body: CanonicalGraph) -> Callable[..., tuple[np.ndarray, ...]]:
    return lambda *arrays: tuple(reference.run(body, arrays))


def as_traced(array: np.ndarray, node: Node) -> np.ndarray:
    with np.errstate(over="ignore"):
        return array.astype(dtypes.to_numpy(node.tensor_spec.dtype), copy=False)


def _is_large(node: Node) -> bool:
    """Without data only small constants are worked out."""
    return getattr(node.spec, "size", 0) > 1 << 16


def _set_or_remove(mapping: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value
