"""The text of model.py."""

from __future__ import annotations

import subprocess
import symtable
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence

import attrs

from crossfx.porting.emission.folding import folded
from crossfx.porting.emission.naming import name_variables
from crossfx.porting.structure.classes import Class
from crossfx.porting.syntax.printing import indented, show, show_statement, tidy
from crossfx.porting.syntax.terms import Function, Statement, Var, call
from crossfx.porting.targets.base import Target

WEIGHTS_FILE = "weights.safetensors"

_STANDARD_IMPORTS = {
    "math": "import math",
    "namedtuple": "from collections import namedtuple",
    "Path": "from pathlib import Path",
    "SimpleNamespace": "from types import SimpleNamespace",
}
# The builtins that generated code calls, and the names that linters take for digits.
_BUILTINS = """self super enumerate range reversed zip len min max tuple list dict getattr type
isinstance str AttributeError KeyError NotImplementedError i l O I _ load WEIGHTS"""
_LOAD = '''
def load(path=WEIGHTS):
    """The model with its weights, in eval mode."""
    model = {name}()
{load_weights}
    model.eval()
    return model
'''


def reserved_names(target: Target) -> set[str]:
    return {*_STANDARD_IMPORTS, *_BUILTINS.split(), *target.imports, *target.helpers}


def module_text(
    docstring: str,
    verbatim: Sequence[str],
    definitions: Sequence[Class | Function],
    target: Target,
    taken: Collection[str],
) -> str:
    """`verbatim` are definitions that are text already. The last of `definitions` is the model."""
    known: dict[Var, str] = {}
    # Results take their names from callees, and parameters from callers: once each way.
    for definition in definitions:
        for function in definition.methods if isinstance(definition, Class) else [definition]:
            likely = name_variables(function, taken, known, is_public=definition is definitions[-1])
            function.body = folded(function.body, likely)
            names = name_variables(function, taken, known, is_public=True)
            for var in (var for var in names if var not in function.parameters):
                known.setdefault(var.representative, names[var].stem)
    shown = [
        tidy(_definition(it, it is definitions[-1], taken, known)) for it in reversed(definitions)
    ]
    load = _LOAD.format(name=definitions[-1].name, load_weights=indented([target.load_weights]))
    parts = [*verbatim, *reversed(shown), load]
    parts[:0] = _needed_helpers(parts, target.helpers)
    parts.insert(0, f"WEIGHTS = Path(__file__).with_name({WEIGHTS_FILE!r})")
    used = _names_in(parts)
    imports = [
        "\n".join(line for name, line in table.items() if name in used)
        for table in (_STANDARD_IMPORTS, target.imports)
    ]
    return formatted("\n\n".join([tidy(repr(docstring)), *imports, *parts]))


def formatted(code: str) -> str:
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", "-"]
    return subprocess.run(
        command, input=code, stdout=subprocess.PIPE, encoding="utf-8", check=True
    ).stdout


def _definition(
    definition: Class | Function, is_root: bool, taken: Collection[str], known: dict[Var, str]
) -> str:
    if isinstance(definition, Function):
        return _function(definition, [], taken, known, is_public=False)
    constructor, *methods = definition.methods
    parts = []
    if constructor.body != [Statement(call("super().__init__"))]:
        parts.append(_function(constructor, ["self"], taken, {}, is_public=True))
    parts += [_function(method, ["self"], taken, known, is_root) for method in methods]
    return f"class {definition.name}({definition.base}):\n{indented(parts or ['pass'])}"


def _function(
    function: Function,
    leading: Sequence[str],
    taken: Collection[str],
    known: dict[Var, str],
    is_public: bool,
) -> str:
    chosen = name_variables(function, taken, known, is_public)
    known |= {var.representative: name.stem for var, name in chosen.items()}
    names = {var: name.text for var, name in chosen.items()}
    defaults = {var: f"={show(value, repr)}" for var, value in function.defaults.items()}
    parameters = [names[var] + defaults.get(var, "") for var in function.parameters]
    if function.other_keywords:
        parameters[-1] = f"**{parameters[-1]}"
    if function.first_keyword is not None:
        parameters.insert(function.first_keyword, "*")
    body = [show_statement(it, names.__getitem__) for it in _without_copies(function.body, names)]
    return (
        f"def {function.name}({', '.join([*leading, *parameters])}):\n{indented(body or ['pass'])}"
    )


def _without_copies(body: Sequence[Statement], names: Mapping[Var, str]) -> Iterator[Statement]:
    """Leaves out each ``x = x``."""
    for statement in body:
        source = [names[statement.value]] if isinstance(statement.value, Var) else None
        if not statement.is_assignment or source != [names[var] for var in statement.targets]:
            yield attrs.evolve(statement, body=tuple(_without_copies(statement.body, names)))


def _needed_helpers(parts: Sequence[str], helpers: Mapping[str, str]) -> list[str]:
    needed = _names_in(parts) & helpers.keys()
    while more := _names_in([helpers[name] for name in needed]) & helpers.keys() - needed:
        needed |= more
    return [source for name, source in helpers.items() if name in needed]


def _names_in(parts: Sequence[str]) -> set[str]:
    """The global names that some definitions refer to."""
    tables, names = [symtable.symtable("\n\n".join(parts), "model.py", "exec")], set()
    for table in tables:
        names |= {it.get_name() for it in table.get_symbols() if it.is_global()}
        tables += table.get_children()
    return names
