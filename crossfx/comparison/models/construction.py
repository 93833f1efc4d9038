"""Finds the line at which a layer is built, which is where its settings are written.

A model is built before it is traced, so that line is looked for in the source of its parents.
"""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from collections.abc import Iterator

from crossfx.ir.source import Source, is_internal, path_parts, source_at

_FRAMEWORKS = ("torch", "paddle")


def built_at(root: object, module_path: str) -> Source | None:
    """The one line that builds the layer at this path, if there is only one that can."""
    layers, names = [root], path_parts(module_path)
    for name in names:
        children = getattr(layers[-1], "named_children", tuple)
        layers.append(dict(children()).get(name))
    kind = type(layers[-1]).__name__
    for depth in reversed(range(len(names))):
        parent: type = type(layers[depth])
        for file, function in _constructors_of(parent):
            if line := _line_in(function, names[depth], kind, is_child=depth == len(names) - 1):
                return source_at(file, line)
        if _constructors_of(parent):
            break
    return None


def _line_in(function: ast.AST, attribute: str, kind: str, is_child: bool) -> int | None:
    """An assignment to ``self.attribute``, or the call of the class `kind` that goes into it."""
    assignments = [
        node
        for node in ast.walk(function)
        if isinstance(node, ast.Assign | ast.AnnAssign)
        and f"self.{attribute}" in map(ast.unparse, _targets(node))
    ]
    calls = [call for node in assignments for call in _calls_of(kind, node)]
    if not calls and (not is_child or not assignments):
        calls = list(_calls_of(kind, function))
    lines = [node.lineno for node in calls] if len(calls) == 1 else [x.lineno for x in assignments]
    return lines[0] if len(lines) == 1 else None


def _targets(node: ast.Assign | ast.AnnAssign) -> Iterator[ast.expr]:
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        yield from target.elts if isinstance(target, ast.Tuple) else [target]


def _calls_of(kind: str, tree: ast.AST) -> Iterator[ast.Call]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == kind:
            yield node


@functools.lru_cache(maxsize=256)
def _constructors_of(kind: type) -> list[tuple[str, ast.AST]]:
    """The constructors of a class and of its bases, but for the frameworks' own."""
    found: list[tuple[str, ast.AST]] = []
    for base in kind.__mro__:
        function = inspect.unwrap(vars(base).get("__init__", len))
        if inspect.isfunction(function) and base.__module__.partition(".")[0] not in _FRAMEWORKS:
            file = function.__code__.co_filename
            try:
                lines, first = inspect.getsourcelines(function)
                tree = ast.parse(textwrap.dedent("".join(lines)))
            except (OSError, SyntaxError):
                continue  # There is no source, as at a prompt. The line of the call is still given.
            found += [] if is_internal(file) else [(file, ast.increment_lineno(tree, first - 1))]
    return found
