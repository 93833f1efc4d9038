"""What a live model and its graph as written say, and the canonical graph does not.

That is how some ops behave in training, which are an einsum or a recurrent cell, and what layers
call things. A saved graph goes without.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Iterator

import attrs

from crossfx.api.tracing import Traced, capture_of, trace
from crossfx.errors import CrossfxError
from crossfx.frontends.common.protocol import Capture
from crossfx.ir import dtypes, nest, ops
from crossfx.ir.node import Node, target_name
from crossfx.porting.dropout import rates_of_layers
from crossfx.porting.examples import Sample
from crossfx.porting.selection.layers import channel_norm
from crossfx.porting.selection.matches import Match
from crossfx.porting.structure.modules import Original
from crossfx.porting.targets.rules.recurrent import CELL_WEIGHTS

# The name and the position of the argument that says what a function does in training.
_TRAINING_ARGUMENTS = {
    "scaled_dot_product_attention": ("dropout_p", 4),
    "dropout": ("p", 1),
    "batch_norm": ("training", 5),
}
# A plain cell goes by its activation.
_CELLS = {"LSTMCell": "lstm", "GRUCell": "gru", "RNNCell": "", "SimpleRNNCell": ""}


def live_matches(traced: Traced, sample: Sample) -> dict[Node, Match]:
    """For some nodes of the sample's graph, the matches to use in place of any idiom."""
    capture = capture_of(traced)
    if capture is None:
        return {}
    model = _LiveModel(capture, sample)
    return dict([*model.dropouts(), *model.norms(), *model.einsums(), *model.cells()])


def originals(traced: Traced) -> dict[str, Original]:
    """For each layer of a live model, by its path."""
    capture = capture_of(traced)
    return {path: _original(layer) for path, layer in capture.named_layers()} if capture else {}


def _original(layer: object) -> Original:
    settings = {name: it for name, it in vars(layer).items() if type(it) in (bool, int, float)}
    forward = getattr(layer, "forward", None)
    code = getattr(inspect.unwrap(forward), "__code__", None) if forward else None
    return Original(settings, code.co_varnames[1 : code.co_argcount] if code else ())


class _LiveModel:
    """A trace, beside its canonical graph."""

    def __init__(self, capture: Capture, sample: Sample) -> None:
        self._capture, self._sample, self._graph = capture, sample, sample.graph
        self._layers = dict(capture.named_layers())

    def dropouts(self) -> Iterator[tuple[Node, Match]]:
        """Those on the weights of an attention, whose rate the model sets to 0 in eval mode."""
        if not any(rates_of_layers(self._capture)):
            return
        idle = {self._result(written) for written in self._calls_of("dropout")}
        for node in self._graph.walk():
            layer, rate = self._layers.get(node.module_path), None
            if node.target not in (ops.attention, ops.softmax):
                continue
            if type(layer).__name__ == "MultiheadAttention":
                rate = getattr(layer, "dropout", None)
            elif node.target is ops.attention:
                rate = self._in_training.get((node.module_path, "scaled_dot_product_attention"))
            elif node in idle:
                rate = self._in_training.get((node.module_path, "dropout"))
            if isinstance(rate, float) and rate:
                op = "attention" if node.target is ops.attention else "dropped_softmax"
                yield node, Match(op, node.args, {**node.kwargs, "dropout": rate})

    def norms(self) -> Iterator[tuple[Node, Match]]:
        """Those whose running statistics never change, or are a plain average of all batches."""
        functional = {written.module_path for written in self._calls_of("batch_norm")}
        for node in self._graph.walk():
            if node.target is not ops.batch_norm or node.args[1] is None:
                continue
            path, layer = node.module_path, self._layers.get(node.module_path)
            running = self._capture.framework.training.mode.statistics(layer)
            if running is None:
                key = path, "batch_norm"
                is_frozen = path in functional and not self._in_training.get(key, True)
            else:
                is_frozen = bool(getattr(layer, "_use_global_stats", False))
            if is_frozen or (running and running.momentum is None):
                attributes = {"momentum": None, "updates": "never" if is_frozen else "average"}
                found = channel_norm(node)
                yield node, attrs.evolve(found, attributes={**found.attributes, **attributes})

    def einsums(self) -> Iterator[tuple[Node, Match]]:
        for written in self._calls_of("einsum"):
            equation, result = written.args[0], self._result(written)
            operands = tuple(map(self._result, nest.leaves(written.args[1:], Node)))
            own = {x for x in self._graph.walk() if x.origins and x.origins[0].node == written.name}
            # An operand that was written to through a view is another node by now.
            is_whole = {used for node in own for used in node.all_input_nodes} - own == {*operands}
            if result in own and is_whole and _is_plain_einsum(equation, operands):
                yield result, Match("einsum", operands, {"equation": equation})

    def cells(self) -> Iterator[tuple[Node, Match]]:
        """The calls of a recurrent cell that has its two matrices, its biases and nothing else."""
        order = {node: position for position, node in enumerate(self._graph.walk())}
        stored = {node.target: node for node in order if node.op == "get_attr"}
        for written in self._capture.graph.walk():
            layer = self._layers.get(str(written.target)) if written.op == "call_module" else None
            kind = _CELLS.get(type(layer).__name__)
            weights = tuple(stored.get(f"{written.target}.{name}") for name in CELL_WEIGHTS)
            if kind is None or None in weights or f"{written.target}.weight_ho" in stored:
                continue
            given = [x for it in nest.leaves(written.arguments, Node) for x in self._results(it)]
            # Paddle's cells return their output twice: as such, and among the states.
            results = tuple(
                x if x in order else None for x in dict.fromkeys(self._results(written))
            )
            made = sorted(filter(None, results), key=order.__getitem__)
            if made and written.args and {x.tensor_spec.ndim for x in given} == {2}:
                how = kind or getattr(layer, "nonlinearity", getattr(layer, "activation", ""))
                operands = given[0], tuple(given[1:]), weights
                match = Match("cell", operands, {"kind": how}, results, made[0])
                yield from ((node, match) for node in made)

    def _calls_of(self, function: str) -> list[Node]:
        return [node for node in self._capture.graph.walk() if _function_of(node) == function]

    def _result(self, written: Node) -> Node | None:
        found = self._results(written)
        return found[0] if len(found) == 1 else None

    def _results(self, written: Node) -> list[Node]:
        if written.op == "placeholder" and written.name not in self._graph.results:
            found = self._graph.signature.arguments.get(target_name(written.target))
        else:
            found = self._graph.results.get(written.name)
        return nest.leaves(found, Node)

    @functools.cached_property
    def _in_training(self) -> dict[tuple[str, str], object]:
        """From a second trace, in training mode: the argument, by layer and function."""
        capture, found = self._capture, {}
        with contextlib.suppress(CrossfxError), capture.preserved(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for layer in self._layers.values():
                vars(layer)["training"] = True
            for node in trace(capture.model, self._sample.inputs).graph.walk():
                if (function := _function_of(node)) in _TRAINING_ARGUMENTS:
                    name, position = _TRAINING_ARGUMENTS[function]
                    given = node.kwargs.get(name, next(iter(node.args[position:]), None))
                    found[node.module_path, function] = node.kwargs.get("training", True) and given
        return found


def _function_of(written: Node) -> str:
    """The name of the function that it calls. A saved program's kernels do not count."""
    is_kernel = "libpaddle" in str(getattr(written.target, "__module__", ""))
    return target_name(written.target) if written.op == "call_function" and not is_kernel else ""


def _is_plain_einsum(equation: object, operands: tuple[Node | None, ...]) -> bool:
    """Whether it is of floats, takes no diagonal and broadcasts nothing, as both targets can do."""
    if not isinstance(equation, str) or "->" not in equation or equation != equation.lower():
        return False
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, object] = {}
    for labels, operand in zip(terms, operands, strict=True):
        if operand is None or operand.tensor_spec.dtype not in dtypes.FLOATS:
            return False
        shape, (before, dots, after) = operand.tensor_spec.shape, labels.partition("...")
        end = len(shape) - len(after)
        own = dict[str, object](
            zip(before + after, shape[: len(before)] + shape[end:], strict=True)
        )
        own |= {dots: shape[len(before) : end]} if dots else {}
        is_distinct = len(own) == len(before + after) + bool(dots)
        if not is_distinct or any(sizes.setdefault(key, n) != n for key, n in own.items()):
            return False
    return True
