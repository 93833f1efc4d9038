"""A written graph as the Python source of a ``forward`` method."""

from __future__ import annotations

import builtins
import dataclasses
import enum
import hashlib
import importlib
import keyword
import linecache
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from inspect import Parameter, Signature
from types import FunctionType

import attrs
import numpy as np

from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.graph import Graph, Namespace, subgraphs
from crossfx.ir.names import import_path
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node
from crossfx.ir.specs import DimSpec, tensor_specs
from crossfx.ir.written import operators
from crossfx.ir.written.regions import Branch, Loop, Region

_LITERALS = (type(None), bool, int, float, str)
_INDENT = "    "


@attrs.frozen
class Dialect:
    """What differs between the frameworks' code.

    `cond` is the path of the function that branches on data, or None to write ``if``. `layers` is
    the attribute that holds a layer's sublayers. `spell` gives the source of a constant or function
    of the framework's own, and None for any other. `callee` gives what a target stands for.
    """

    package: str
    cond: str | None
    layers: str
    spell: Callable[[object], str | None] = lambda value: None
    callee: Callable[[object], object] = lambda target: target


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


def defaults_of(graph: Graph) -> dict[Node, object]:
    """The last parameters, as far as each has a default or was traced as a constant."""
    defaults: dict[Node, object] = {}
    has_specs = graph.output_node.spec is not None
    for node in reversed(graph.placeholders):
        is_constant = has_specs and not node.users and not tensor_specs(node.spec)
        if not node.args and not (is_constant and type(node.spec) in _LITERALS):
            break
        defaults[node] = node.args[0] if node.args else node.spec
    return defaults


def signature_of(placeholders: Sequence[Node], defaults: Mapping[Node, object]) -> Signature:
    names, kind = Namespace({"self"}), Parameter.POSITIONAL_OR_KEYWORD
    return Signature(
        [
            Parameter(names.claim(node.target), kind, default=defaults.get(node, Parameter.empty))
            for node in placeholders
        ]
    )


def bind_call(signature: Signature, args: nest.Arguments, kwargs: nest.Keywords) -> list[object]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"{error}. Pass {signature}, as traced.") from None
    bound.apply_defaults()
    return list(bound.args)


class _CodeWriter:
    def __init__(self, graph: Graph, dialect: Dialect, reserved: Collection[str]) -> None:
        self._graph, self._dialect = graph, dialect
        self._names = Namespace({"self", "forward"})
        self._parameters = {node: self._names.claim(node.target) for node in graph.placeholders}
        self._names.taken.update(reserved)
        # What stands for each node in the code: a variable, or a nest of other nodes.
        self._variables: dict[Node, str] = dict(self._parameters)
        self._aliases: dict[Node, Nest] = {}
        self._lines: list[str] = []
        self._depth, self._closures = 1, 0
        # The line of each variable's last use, and None for one that a nested block uses.
        self._last_use: dict[str, int | None] = {}
        self.globals: dict[str, object] = {}

    def write(self) -> Code:
        defaults, parameters = defaults_of(self._graph), ["self"]
        for node, name in self._parameters.items():
            if node not in defaults:
                parameters.append(name + ": int" * isinstance(node.spec, DimSpec))
            else:
                parameters.append(f"{name}={self._value(defaults[node])}")
        self._lines.append(f"def forward({', '.join(parameters)}):")
        self._add(f"return {self._value(self._block(self._graph, self._graph.placeholders))}")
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
                self._region(node)
            elif isinstance(node.target, Branch):
                self._branch(node)
            elif isinstance(node.target, Loop):
                self._loop(node)
            elif node.op not in ("placeholder", "output"):
                self._statement(node)
        return graph.output_node.args[0]

    def _region(self, node: Node) -> None:
        self._add(f"with {self._call(self._value(node.target.enter), (), node.target.settings)}:")
        self._depth, start = self._depth + 1, len(self._lines)
        self._aliases[node] = self._block(node.kwargs["body"], node.args)
        if len(self._lines) == start:
            self._add("pass")
        self._depth -= 1

    def _branch(self, node: Node) -> None:
        predicate, *operands = node.args
        if self._dialect.cond is None:
            name = self._define(node)
            headers = (f"if bool({self._value(predicate)}):", "else:")
            for header, arm in zip(headers, subgraphs(node).values(), strict=True):
                self._nested(header, arm, operands, f"{name} = ")
            return
        arms = [self._function(role, arm, operands) for role, arm in subgraphs(node).items()]
        cond = self._dotted(self._dialect.cond)
        self._assign(node, f"{cond}({self._value(predicate)}, {', '.join(arms)})")

    def _loop(self, node: Node) -> None:
        tuples, outer = node.target.split(node.args)
        bodies = [self._function(role, body, outer) for role, body in subgraphs(node).items()]
        callee = self._value(self._dialect.callee(node.target.function))
        self._assign(node, f"{callee}({', '.join([*bodies, *map(self._value, tuples)])})")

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
        self._add(ending + self._value(self._block(body, operands)))
        self._depth, self._closures = self._depth - 1, self._closures - 1

    def _statement(self, node: Node) -> None:
        function, args = operators.as_operator(node) or (node.target, node.args)
        is_plain = node.op.startswith("call_") and node.op != "call_module" and not node.kwargs
        if function is operator.getitem and self._picks_a_result(*args):
            self._aliases[node] = self._aliases[args[0]][args[1]]
        elif is_plain and (target := self._assignment_target(function, args)):
            self._add(f"{target} = {self._value(args[2])}")
            self._aliases[node] = None
        elif is_plain and _symbol(operators.AUGMENTED, function):
            # Under a name of its own: for a number, += would change the operand's variable.
            first, second = map(self._value, args)
            name = self._define(node)
            self._add(f"{name} = {first}; {name} {operators.AUGMENTED[function]}= {second}")
        else:
            self._assign(
                node, (is_plain and self._operation(function, args)) or self._expression(node)
            )

    def _picks_a_result(self, whole: Nest, index: Nest) -> bool:
        is_alias = isinstance(whole, Node) and type(self._aliases.get(whole)) is tuple
        return is_alias and type(index) is int

    def _assignment_target(self, function: object, args: Sequence[Nest]) -> str | None:
        if function is operator.setitem:
            return self._operation(operator.getitem, args[:2])
        return self._operation(getattr, args[:2]) if function is setattr else None

    def _operation(self, function: object, args: Sequence[Nest]) -> str | None:
        """A call in the syntax that Python has for it, if there is one."""
        if function is operator.getitem:
            return f"{self._operand(args[0])}[{self._index(args[1])}]"
        if function is getattr and len(args) == 2 and _is_name(args[1]):
            return f"{self._operand(args[0])}.{args[1]}"
        if function is operator.call:
            return self._call(self._operand(args[0]), args[1:], {})
        if symbol := _symbol(operators.INFIX, function):
            return f" {symbol} ".join(map(self._operand, args))
        symbol = _symbol(operators.PREFIX, function)
        return symbol and symbol + self._operand(args[0])

    def _expression(self, node: Node) -> str:
        if node.op == "get_attr":
            return self._member(node.target)
        if node.op == "call_module":
            return self._call(self._member(node.target), node.args, node.kwargs)
        if node.op == "call_method":
            method = self._attribute(self._operand(node.args[0]), node.target)
            return self._call(method, node.args[1:], node.kwargs)
        return self._call(self._value(self._dialect.callee(node.target)), node.args, node.kwargs)

    def _call(self, callee: str, args: Sequence[Nest], kwargs: Mapping[str, Nest]) -> str:
        named = [
            f"{key}={self._value(x)}" if _is_name(key) else f"**{self._value({key: x})}"
            for key, x in kwargs.items()
        ]
        return f"{callee}({', '.join([*map(self._value, args), *named])})"

    def _member(self, path: str) -> str:
        """For example ``self.blocks[0].conv``."""
        text, parts = "self", path.split(".")
        for index, name in enumerate(parts):
            owner, member = (self._resolve(".".join(parts[:n])) for n in (index, index + 1))
            if name.isdecimal() and _is_item(owner, name, member):
                text += f"[{name}]"
            elif hasattr(type(owner), name) and name in getattr(owner, self._dialect.layers, ()):
                text += f".{self._dialect.layers}[{name!r}]"
            else:
                text = self._attribute(text, name)
        return text

    def _resolve(self, path: str) -> object:
        try:
            return self._graph.resolve(path) if self._graph.resolve else None
        except AttributeError:
            return None

    def _attribute(self, owner: str, name: str) -> str:
        return f"{owner}.{name}" if _is_name(name) else f"{self._value(getattr)}({owner}, {name!r})"

    def _index(self, index: Nest) -> str:
        if type(index) is tuple and index:
            items = [self._value(x) if type(x) is tuple else self._index(x) for x in index]
            return ", ".join(items) + "," * (len(items) == 1)
        if type(index) is not slice:
            return self._value(index)
        bounds = (index.start, index.stop, index.step)
        return ":".join("" if x is None else self._value(x) for x in bounds).removesuffix(
            ":" * (index.step is None)
        )

    def _operand(self, value: Nest) -> str:
        text = self._value(value)
        return f"({text})" if text.startswith("-") else text

    def _value(self, value: Nest) -> str:
        kind = type(value)
        if kind is Node:
            return self._value(self._aliases[value]) if value in self._aliases else self._use(value)
        if kind is tuple:
            return f"({', '.join(map(self._value, value))}{',' * (len(value) == 1)})"
        if kind is list:
            return f"[{', '.join(map(self._value, value))}]"
        if kind is dict:
            items = (f"{self._value(key)}: {self._value(x)}" for key, x in value.items())
            return f"{{{', '.join(items)}}}"
        if kind is slice:
            return self._call(self._value(slice), (value.start, value.stop, value.step), {})
        return self._record(value) if kind is nest.Record else self._constant(value)

    def _record(self, record: nest.Record) -> str:
        is_dataclass = record.form == "mapping" and dataclasses.is_dataclass(record.kind)
        if is_dataclass or (record.form == "tuple" and hasattr(record.kind, "_make")):
            return self._call(self._value(record.kind), (), record.fields)
        parts = (record.kind, record.form, record.fields)
        return f"{self._call(self._value(nest.Record), parts, {})}.build()"

    def _constant(self, value: object) -> str:
        if value is ...:
            return "..."
        if type(value) is float and not math.isfinite(value):
            return self._call(self._value(float), (str(value),), {})
        if type(value) in _LITERALS:
            return repr(value)
        if text := self._dialect.spell(value):
            return self._dotted(text)
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return self._call(self._value(type(value)), (value.item(),), {})
        if isinstance(value, enum.Enum) and _is_name(value.name):
            return f"{self._value(type(value))}.{value.name}"
        name, owner = getattr(value, "__name__", None), getattr(value, "__self__", None)
        path = import_path(value) or ""
        if path.partition(".")[0] in (self._dialect.package, "operator", "math", "numpy"):
            return self._dotted(path)
        if (
            isinstance(owner, type)
            and isinstance(name, str)
            and getattr(owner, name, None) == value
        ):
            return self._attribute(self._value(owner), name)
        return self._global(name if _is_name(name) else type(value).__name__.lower(), value)

    def _dotted(self, text: str) -> str:
        package, _, rest = text.partition(".")
        return f"{self._global(package, sys.modules[package])}.{rest}"

    def _global(self, name: str, value: object) -> str:
        for candidate in _numbered(name):
            is_free = candidate not in ("self", "forward", *self._parameters.values())
            if is_free and self.globals.setdefault(candidate, value) is value:
                break
        return candidate

    def _define(self, node: Node) -> str:
        self._variables[node] = self._names.claim(node.name)
        return self._variables[node]

    def _use(self, node: Node) -> str:
        name = self._variables[node]
        is_kept = self._closures or self._last_use.get(name, 0) is None
        self._last_use[name] = None if is_kept or node in self._parameters else len(self._lines)
        return name

    def _assign(self, node: Node, expression: str) -> None:
        self._add(f"{self._define(node)} = {expression}" if node.users else expression)

    def _add(self, line: str) -> None:
        self._lines.append(_INDENT * self._depth + line)


def _is_name(text: object) -> bool:
    return (
        isinstance(text, str)
        and text.isascii()
        and text.isidentifier()
        and not keyword.iskeyword(text)
    )


def _symbol(table: Mapping[object, str], function: object) -> str | None:
    """By identity, since a target need not be hashable."""
    return next((symbol for known, symbol in table.items() if known is function), None)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in range(1, sys.maxsize))


def _is_item(owner: object, name: str, member: object) -> bool:
    try:
        return str(int(name)) == name and operator.getitem(owner, int(name)) is member
    except (TypeError, LookupError, AssertionError):
        return False
