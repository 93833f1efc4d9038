"""A written graph as the Python source of a ``forward`` method."""

from __future__ import annotations

import builtins
import hashlib
import importlib
import linecache
import operator
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from types import FunctionType

import attrs

from crossfx.ir.graph import Graph, Namespace, subgraphs
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import DimSpec
from crossfx.ir.written import operators
from crossfx.ir.written.expressions import Dialect, ExpressionWriter
from crossfx.ir.written.parameters import defaults_of
from crossfx.ir.written.regions import Branch, Loop, Region

_INDENT = "    "


@attrs.frozen
class Code:
    """The lines of a ``forward``, each with the variables that die there, and its globals."""

    lines: tuple[tuple[str, tuple[str, ...]], ...]
    packages: Mapping[str, str]
    constants: Mapping[str, object]
    parameters: tuple[str, ...]

    @property
    def source(self) -> str:
        return "".join(f"{line}\n" for line, _ in self.lines)

    def compile(self) -> FunctionType:
        """Tracebacks and `inspect` show `source`. What runs also frees each dead value."""
        file = f"<crossfx forward {hashlib.sha256(self.source.encode()).hexdigest()[:8]}>"
        linecache.cache[file] = (len(self.source), None, self.source.splitlines(True), file)
        freeing = [f"{line}; del {', '.join(dead)}" if dead else line for line, dead in self.lines]
        scope = {name: importlib.import_module(package) for name, package in self.packages.items()}
        names = {"__name__": __name__, **scope, **self.constants}
        exec(compile("\n".join(freeing), file, "exec", dont_inherit=True), names)
        function = names["forward"]
        assert isinstance(function, FunctionType)
        return function

    def starting_with(self, name: str, function: Callable[..., None]) -> Code:
        """The same code, which first passes `self` and all its arguments to `function`."""
        while name in self.source:
            name += "_"
        call = f"{_INDENT}{name}({', '.join(('self', *self.parameters))})"
        lines = (self.lines[0], (call, ()), *self.lines[1:])
        return attrs.evolve(self, lines=lines, constants={**self.constants, name: function})


def write_code(graph: Graph, dialect: Dialect) -> Code:
    # The first draft finds which globals the code needs, so that no variable hides one.
    draft = _CodeWriter(graph, dialect, ())
    draft.write()
    return _CodeWriter(graph, dialect, draft.globals).write()


class _CodeWriter:
    """Writes statements. No variable takes one of the `reserved` names."""

    def __init__(self, graph: Graph, dialect: Dialect, reserved: Collection[str]) -> None:
        self._graph, self._dialect = graph, dialect
        self._names = Namespace({"self", "forward"})
        self._parameters = {
            node: self._names.claim(target_of(node, str)) for node in graph.placeholders
        }
        self._names.taken.update(reserved)
        # What stands for each node in the code: a variable, or a nest of other nodes.
        self._variables: dict[Node, str] = dict(self._parameters)
        self._aliases: dict[Node, Nest] = {}
        self._lines: list[str] = []
        self._depth, self._closures = 1, 0
        # The line of each variable's last use, and None for one that a nested block uses.
        self._last_use: dict[str, int | None] = {}
        self._spell = ExpressionWriter(
            dialect, graph.namespace.find, self._use, self._parameters.values()
        )
        self.globals = self._spell.globals

    def write(self) -> Code:
        defaults, parameters = defaults_of(self._graph), ["self"]
        for node, name in self._parameters.items():
            if node not in defaults:
                parameters.append(name + ": int" * isinstance(node.spec, DimSpec))
            else:
                parameters.append(f"{name}={self._spell.value(defaults[node])}")
        self._lines.append(f"def forward({', '.join(parameters)}):")
        self._add(f"return {self._spell.value(self._block(self._graph, self._graph.placeholders))}")
        dead: list[list[str]] = [[] for _ in self._lines]
        for name, line in self._last_use.items():
            if line is not None and line < len(self._lines) - 1 and self._lines[line][-1] != ":":
                dead[line].append(name)
        needed = {n: x for n, x in self.globals.items() if getattr(builtins, n, self) is not x}
        return Code(
            tuple(zip(self._lines, map(tuple, dead), strict=True)),
            {name: x.__name__ for name, x in needed.items() if isinstance(x, type(sys))},
            {name: x for name, x in needed.items() if not isinstance(x, type(sys))},
            tuple(self._parameters.values()),
        )

    def _block(self, graph: Graph, operands: Sequence[Nest]) -> Nest:
        """Write a graph's statements, and return its result."""
        pairs = zip(graph.placeholders, operands, strict=True)
        self._aliases |= {node: operand for node, operand in pairs if node is not operand}
        for node in graph.nodes:
            if isinstance(node.target, Region):
                self._region(node, node.target)
            elif isinstance(node.target, Branch):
                self._branch(node)
            elif isinstance(node.target, Loop):
                self._loop(node, node.target)
            elif node.op not in ("placeholder", "output"):
                self._statement(node)
        return graph.output_node.args[0]

    def _region(self, node: Node, region: Region) -> None:
        enter = self._spell.value(region.enter)
        self._add(f"with {self._spell.call(enter, (), region.settings)}:")
        self._depth, start = self._depth + 1, len(self._lines)
        self._aliases[node] = self._block(node.kwargs["body"], node.args)
        if len(self._lines) == start:
            self._add("pass")
        self._depth -= 1

    def _branch(self, node: Node) -> None:
        predicate, *operands = node.args
        if self._dialect.cond is None:
            name = self._define(node)
            headers = (f"if bool({self._spell.value(predicate)}):", "else:")
            for header, arm in zip(headers, subgraphs(node).values(), strict=True):
                self._nested(header, arm, operands, f"{name} = ")
            return
        arms = [self._function(role, arm, operands) for role, arm in subgraphs(node).items()]
        cond = self._spell.dotted(self._dialect.cond)
        test = self._spell.value(predicate)
        self._assign(node, f"{cond}({test}, {', '.join(arms)})")

    def _loop(self, node: Node, loop: Loop) -> None:
        tuples, outer = loop.split(node.args)
        bodies = [self._function(role, body, outer) for role, body in subgraphs(node).items()]
        callee = self._spell.value(self._dialect.callee(loop.function))
        self._assign(node, f"{callee}({', '.join([*bodies, *map(self._spell.value, tuples)])})")

    def _function(self, role: str, body: Graph, outer: Sequence[Nest]) -> str:
        """A nested function. The body's last inputs are `outer`, and the others its parameters."""
        own = body.placeholders[: len(body.placeholders) - len(outer)]
        name = self._names.claim(role)
        header = f"def {name}({', '.join(map(self._define, own))}):"
        self._nested(header, body, [*own, *outer], "return ")
        return name

    def _nested(self, header: str, body: Graph, operands: Sequence[Nest], ending: str) -> None:
        self._closures += 1
        self._add(header)
        self._depth += 1
        self._add(ending + self._spell.value(self._block(body, operands)))
        self._depth, self._closures = self._depth - 1, self._closures - 1

    def _statement(self, node: Node) -> None:
        function, args = operators.as_operator(node) or (node.target, node.args)
        is_plain = node.op.startswith("call_") and node.op != "call_module" and not node.kwargs
        if function is operator.getitem and self._picks_a_result(*args):
            self._aliases[node] = self._aliases[args[0]][args[1]]
        elif is_plain and (target := self._spell.assignment_target(function, args)):
            self._add(f"{target} = {self._spell.value(args[2])}")
            self._aliases[node] = None
        elif is_plain and operators.symbol_of(operators.AUGMENTED, function):
            # Under a name of its own: for a number, += would change the operand's variable.
            first, second = map(self._spell.value, args)
            name = self._define(node)
            self._add(f"{name} = {first}; {name} {operators.AUGMENTED[function]}= {second}")
        else:
            self._assign(
                node,
                (is_plain and self._spell.operation(function, args))
                or self._spell.expression(node),
            )

    def _picks_a_result(self, whole: Nest, index: Nest) -> bool:
        is_alias = isinstance(whole, Node) and type(self._aliases.get(whole)) is tuple
        return is_alias and type(index) is int

    def _define(self, node: Node) -> str:
        self._variables[node] = self._names.claim(node.name)
        return self._variables[node]

    def _use(self, node: Node) -> str:
        if node in self._aliases:
            return self._spell.value(self._aliases[node])
        name = self._variables[node]
        is_kept = self._closures or self._last_use.get(name, 0) is None
        self._last_use[name] = None if is_kept or node in self._parameters else len(self._lines)
        return name

    def _assign(self, node: Node, expression: str) -> None:
        self._add(f"{self._define(node)} = {expression}" if node.users else expression)

    def _add(self, line: str) -> None:
        self._lines.append(_INDENT * self._depth + line)
