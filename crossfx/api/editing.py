"""torch.fx's tools for a trace of either framework: `Interpreter` and `replace_pattern`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from crossfx.api.tracing import Traced, written_capture
from crossfx.errors import InputError, TraceError
from crossfx.ir import nest
from crossfx.ir.graph import Graph, subgraphs
from crossfx.ir.interception import Interception
from crossfx.ir.names import numbered
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.written import interpreter
from crossfx.ir.written.parameters import bind_call, defaults_of, signature_of
from crossfx.ir.written.patterns import PatternMatch, replace_matches


class Interpreter:
    """Runs a trace node by node, on real tensors. Override a method to watch or change a step.

    As in torch.fx, `run_node` calls the method that is named after the node's opcode, and `env`
    has the value of each node that is still needed. A block, branch or loop is one `run_node`,
    inside which the nodes of its body get theirs.
    """

    def __init__(self, traced: Traced, garbage_collect_values: bool = True) -> None:
        self._capture = written_capture(traced, "Interpreter")
        self._inputs: list[object] = []
        self.graph = traced.graph
        self.module = traced.module()
        self.garbage_collect_values = garbage_collect_values
        self.env: dict[Node, object] = {}

    def run(
        self, /, *args: object, initial_env: dict[Node, object] | None = None, **kwargs: object
    ) -> Nest:
        """Call it as the model was traced. A node in `initial_env` takes that value unrun."""
        self.graph.lint()
        packed = nest.pack((args, kwargs), lambda leaf: isinstance(leaf, np.ndarray))
        if nest.leaves(packed, np.ndarray):
            from_numpy = self._capture.framework.from_numpy
            args, kwargs = nest.unpack(nest.map_leaves(from_numpy, packed, np.ndarray))
        self.env = dict(initial_env or {})
        if not any(node in self.env for node in self.graph.placeholders):
            self.module.check_call(args, kwargs)
        return self._run_graph(self.graph, self._bind(args, kwargs))

    def run_node(self, node: Node) -> Nest:
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if subgraphs(node):
            return _BodyRunner(self).run_node(node, args, kwargs)
        return getattr(self, node.op)(node.target, args, kwargs)

    def placeholder(self, target: str, args: Arguments, kwargs: Keywords) -> Nest:
        return self._inputs.pop(0)

    def get_attr(self, target: str, args: Arguments, kwargs: Keywords) -> Nest:
        return self.fetch_attr(target)

    def call_function(self, target: Callable[..., Nest], args: Arguments, kwargs: Keywords) -> Nest:
        return target(*args, **kwargs)

    def call_method(self, target: str, args: Arguments, kwargs: Keywords) -> Nest:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: str, args: Arguments, kwargs: Keywords) -> Nest:
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: str, args: Arguments, kwargs: Keywords) -> Nest:
        return args[0]

    def fetch_attr(self, target: str) -> Nest:
        """The layer or tensor at a path."""
        return self._capture.fetch(target)

    def fetch_args_kwargs_from_env(self, node: Node) -> tuple[Arguments, Keywords]:
        return interpreter.substitute(node.arguments, self.env)

    def _bind(self, args: Arguments, kwargs: Keywords) -> list[object]:
        nodes = [node for node in self.graph.placeholders if node not in self.env]
        inputs, names = self._capture.inputs, [node.target for node in nodes]
        if inputs and list(inputs.specs) == names:
            return list(inputs.contract.bind(args, kwargs).values())
        return bind_call(signature_of(nodes, defaults_of(self.graph)), args, kwargs)

    def _run_graph(self, graph: Graph, inputs: Sequence[object]) -> Nest:
        nodes, self._inputs = graph.nodes, list(inputs)
        last_user = {used: node for node in nodes for used in node.all_input_nodes}
        for node in nodes:
            # A body may run many times.
            if node not in self.env or graph is not self.graph:
                try:
                    self.env[node] = self.run_node(node)
                except Exception as error:
                    error.add_note(f"while running `{node}` {node.place}")
                    raise
            for used in node.all_input_nodes if self.garbage_collect_values else ():
                if last_user[used] is node:
                    del self.env[used]
        return self.env[nodes[-1]]


class _BodyRunner(interpreter.GraphWalker):
    """Carries out a block, branch or loop, and hands its bodies back to the user's interpreter."""

    def __init__(self, outer: Interpreter) -> None:
        super().__init__(outer.fetch_attr)
        self._outer = outer

    def run(self, graph: Graph, inputs: Sequence[object]) -> Nest:
        return self._outer._run_graph(graph, inputs)


def replace_pattern(
    traced: Traced, pattern: Callable[..., object], replacement: Callable[..., object]
) -> list[PatternMatch]:
    """Replace each occurrence of one function of tensors by another, and return the matches.

    Both take the same parameters, each of which matches any value. Matches do not overlap, and one
    whose inner values are used elsewhere is left alone.
    """
    capture = written_capture(traced, "replace_pattern")
    intercepted = [x.target for x in traced.graph.walk() if x.intercepted and callable(x.target)]

    def graph_of(function: Callable[..., object], role: str) -> Graph:
        if not callable(function):
            raise InputError(f"the {role} is a {type(function).__name__}. Pass a function.")
        try:
            return capture.framework.capture(function, None, Interception(intercepted)).graph
        except TraceError as error:
            cause = str(error).rpartition("\n")[0]
            raise TraceError(
                f"cannot trace the {role}: {cause}\nIt is traced without inputs, so it may call "
                f"{capture.framework.name.title()} only, and may not branch or loop on a tensor."
            ) from error

    wanted, substitute = graph_of(pattern, "pattern"), graph_of(replacement, "replacement")

    def path_of(own: str) -> str:
        """A layer or tensor that the graph does not yet use joins the trace under a free name."""
        member, find = substitute.namespace.find(own), traced.graph.namespace.find
        for node in traced.graph.walk():
            if node.op in ("get_attr", "call_module") and find(target_of(node, str)) is member:
                return target_of(node, str)
        path = next(name for name in numbered(own.replace(".", "_")) if find(name) is None)
        capture.add(path, member)
        return path

    return replace_matches(traced.graph, wanted, substitute, path_of)
