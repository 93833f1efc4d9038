"""How the port is called and what it returns: the original's arguments, guards and nesting."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs

from crossfx.ir import nest
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.dims import Shape, SymDim
from crossfx.ir.node import Node
from crossfx.porting.selection.guards import Guards
from crossfx.porting.selection.matches import Match
from crossfx.porting.selection.selector import Step
from crossfx.porting.syntax.names import Names, identifier, is_identifier
from crossfx.porting.syntax.terms import (
    NONE,
    Constant,
    Function,
    Statement,
    Term,
    Var,
    call,
    expr,
    item,
    leaves,
    term,
)
from crossfx.porting.targets.base import Target
from crossfx.porting.targets.rules.creation import assertion

_MOST_UNPACKED_AT_ONCE = 4
# With these the code holds sizes as numbers, and at other sizes it might still run.
_FIX_SIZES = ("reshape", "broadcast_to", "full", "arange", "subscript", "assign", "split", "pad")


@attrs.define
class ForwardInterface:
    """`inputs` are the tensors among the arguments. `records` define the classes of the results."""

    graph: CanonicalGraph
    values: Mapping[Node, Var]
    target: Target
    names: Names
    parameters: list[Var] = attrs.Factory(list)
    defaults: dict[Var, Term] = attrs.Factory(dict)
    inputs: dict[Var, Term] = attrs.Factory(dict)
    records: dict[tuple[str, ...], tuple[str, str]] = attrs.Factory(dict)
    _other_keywords: Var | None = None
    _constants: list[Statement] = attrs.Factory(list)

    def __attrs_post_init__(self) -> None:
        for name, argument in self.graph.signature.arguments.items():
            if not is_identifier(name):
                self._other_keywords = self._other_keywords or Var("kwargs")
                self._declare(item(self._other_keywords, name), argument, name)
                continue
            parameter = self.values[argument] if isinstance(argument, Node) else Var()
            parameter.hint = name
            self.parameters.append(parameter)
            self._declare(parameter, argument, name)
            if not nest.leaves(argument, Node):
                self.defaults[parameter] = _default(argument)
            elif len(self.parameters) <= (self.first_keyword or math.inf):
                self.defaults.clear()

    def _declare(self, access: Term, argument: object, name: str) -> None:
        if isinstance(argument, Node):
            self.values[argument].hint = name
            self.inputs[self.values[argument]] = access
        elif nest.leaves(argument, Node):
            for position, (key, part) in enumerate((nest.children(argument) or {}).items()):
                hint = key if isinstance(key, str) else f"{name}_{position}"
                self._declare(_part_of(access, argument, key, position), part, hint)
        elif (constant := _constant(argument)) is not None:
            relation = "is" if argument is None or isinstance(argument, bool) else "=="
            message = f"the port was written for {name}={argument!r} only"
            given = call("list", access) if isinstance(argument, list) else access
            check = expr(f"assert {{}} {relation} {{}}, {{}}", given, constant, message)
            self._constants.append(Statement(check))

    @property
    def first_keyword(self) -> int | None:
        """Where the original has a parameter that was not traced, positions stop agreeing."""
        signature = self.graph.signature
        own = list(getattr(signature.convention.signature, "parameters", signature.arguments))
        names = list(signature.arguments)
        moved = (
            at for at in range(signature.positional, len(names)) if own[at:][:1] != [names[at]]
        )
        return next(moved, None)

    def forward(self, body: list[Statement]) -> Function:
        rest, first = self._other_keywords, self.first_keyword
        first = first if first is not None and first < len(self.parameters) else None
        parameters = [*self.parameters, *filter(None, [rest])]
        return Function("forward", parameters, body, self.defaults, first, rest)

    @property
    def shapes(self) -> list[tuple[Term, Shape]]:
        return [(access, var.shape) for var, access in self.inputs.items()]

    def with_unpacking(self, steps: Sequence[Step], returned: Sequence[Var]) -> Iterator[Step]:
        """A few tensors are taken out of their containers at once, and many where they are used."""
        packed = {var: access for var, access in self.inputs.items() if access is not var}
        early = [var for var in packed if len(packed) <= _MOST_UNPACKED_AT_ONCE or var in returned]
        read = {*returned, *(var for step in steps for var in leaves(step.statement.value, Var))}
        for var in (var for var in early if var in read):
            yield Step(Statement(packed.pop(var), (var,)), ())
        for step in steps:
            for var in leaves(step.statement.value, Var):
                if var in packed:
                    yield Step(
                        Statement(packed.pop(var), (var,)), step.scope, "", step.grad_enabled
                    )
            yield step

    def opening(self, matches: Sequence[Match]) -> list[Statement]:
        """The assertions that the arguments are ones for which the trace holds."""
        checks = [
            assertion(
                guard, "traced for {} only" if len(str(guard)) < 32 else "traced for other sizes"
            )
            for guard in Guards(self.graph.shapes.guards).assertions()
        ]
        if any(map(_fixes_sizes, matches)):
            checks[:0] = [
                check for var, access in self.inputs.items() for check in self._fixed(var, access)
            ]
        return [*self._constants, *map(Statement, checks)]

    def _fixed(self, var: Var, access: Term) -> Iterator[Term]:
        if var.shape and var.tensor.is_static and len(self.inputs) <= _MOST_UNPACKED_AT_ONCE:
            shape = self.target.integers(var.shape)
            yield expr("assert {}.shape == {}, {}", access, shape, "traced for this shape only")

    def ending(self) -> list[Statement]:
        by_name = {node.name: self.values[node] for node in self.graph.inputs}
        writes = [
            Statement(self.target.overwrite(by_name[name], self.values[node]))
            for name, node in self.graph.writes.items()
        ]
        return [*writes, Statement(self._result(self.graph.result), keyword="return")]

    def _result(self, value: object) -> Term:
        if isinstance(value, Node):
            return self.values[value]
        children = nest.children(value)
        if children is None:
            return term(value) if isinstance(value, SymDim) else _constant(value) or NONE
        parts = {key: self._result(part) for key, part in children.items()}
        if isinstance(value, list | tuple):
            return term(type(value)(parts.values()))
        is_named = all(isinstance(key, str) and identifier(key) == key for key in parts)
        if not isinstance(value, nest.Record) or not is_named or not _has_own_class(value):
            if isinstance(value, nest.Record) and value.form == "tuple":
                return term(tuple(parts.values()))
            entries = [
                it for key, part in parts.items() for it in (_constant(key) or str(key), part)
            ]
            return expr("{{" + ", ".join(["{}: {}"] * len(parts)) + "}}", *entries)
        if value.form == "object":
            # What describes the original's framework, such as a device, has no counterpart.
            kept = {key: parts[key] for key, part in children.items() if _is_portable(part)}
            return call("SimpleNamespace", **kept)
        return call(self._record_class(value), **parts)

    def _record_class(self, record: nest.Record) -> str:
        key = (record.name, record.form, *(record.fields if record.form == "tuple" else ()))
        if key not in self.records:
            name = self.names.claim(record.name, "Result")
            if record.form == "tuple":
                source = f"{name} = namedtuple({name!r}, {list(record.fields)!r})"
            else:
                source = _MAPPING.format(name=name)
            self.records[key] = name, source
        return self.records[key][0]


_MAPPING = '''
class {name}(dict):
    """Results, by key, by position or as attributes."""

    def __getitem__(self, key):
        return super().__getitem__(key) if isinstance(key, str) else [*self.values()][key]

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]
'''


def _has_own_class(record: nest.Record) -> bool:
    if record.form == "tuple":
        return not any(name.startswith("_") for name in record.fields)
    return record.name not in ("OrderedDict", "defaultdict", "dict")


def _part_of(access: Term, container: object, key: object, position: int) -> Term:
    form = container.form if isinstance(container, nest.Record) else ""
    if form == "object" and isinstance(key, str):
        is_plain = is_identifier(key) and not key.startswith("__")
        return expr(f"{{}}.{key}", access) if is_plain else call("getattr", access, key)
    return item(access, position if form == "tuple" else _constant(key) or str(key))


def _constant(value: object) -> Term | None:
    """`value` as code, if it is made of Python's plain types."""
    if type(value) in (list, tuple) and isinstance(value, list | tuple):
        parts = list(map(_constant, value))
        return None if None in parts else term(type(value)(parts))
    is_plain = value is None or type(value) in (bool, int, float, str, bytes)
    return (
        Constant(value)
        if is_plain and not (isinstance(value, float) and math.isnan(value))
        else None
    )


def _default(value: object) -> Term:
    """A list would be a mutable default."""
    return _constant(tuple(value) if isinstance(value, list) else value) or NONE


def _is_portable(value: object) -> bool:
    return bool(nest.leaves(value, Node)) or _constant(value) is not None


def _fixes_sizes(match: Match) -> bool:
    attributes = match.attributes
    moves_the_batch = attributes.get("first") == 0 or (
        match.op in ("squeeze", "unsqueeze") and 0 in nest.leaves(attributes["axes"], int)
    )
    return match.op in (*_FIX_SIZES, "resize") or moves_the_batch
