"""Terms and statements as text.

Every operand is put in parentheses. `tidy` then lets Python's own unparser drop the needless
ones, so nothing here has to know the precedence of an operator.
"""

from __future__ import annotations

import ast
import math
import re
import textwrap
from collections.abc import Callable, Sequence

import numpy as np

from crossfx.porting.syntax.patterns import UNUSED
from crossfx.porting.syntax.terms import LIST, TUPLE, Constant, Member, Statement, Term, Tree, Var

NameOf = Callable[[Var], str]
_LONG_NUMBER = 9


def tidy(code: str) -> str:
    text = ast.unparse(_Unstarred().visit(ast.parse(code)))
    text = re.sub(r"(?<=\d \*\* )\((-0\.5)\)", r"\1", text)
    return re.sub(r"(?m)^( +(?:return|[\w, ]+, \w+ =) )(\(.*\))$", _without_parentheses, text)


def _without_parentheses(line: re.Match[str]) -> str:
    is_bare = isinstance(ast.parse(line[2], mode="eval").body, ast.Tuple)
    return line[1] + line[2][1:-1] if is_bare and line[2][-2] not in "(," else line[0]


class _Unstarred(ast.NodeTransformer):
    """``f(*[a, b])`` is ``f(a, b)``, and ``[*[x for x in y]]`` is the comprehension."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.args:
            case [ast.Starred(ast.List(items))]:
                node.args = items
        return self.generic_visit(node)

    def visit_List(self, node: ast.List) -> ast.AST:
        match node.elts:
            case [ast.Starred(ast.ListComp() as comprehension)]:
                return self.visit(comprehension)
        return self.generic_visit(node)


def indented(lines: Sequence[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def show_statement(statement: Statement, name_of: NameOf) -> str:
    value, names = show(statement.value, name_of), list(map(name_of, statement.targets))
    targets = statement.pattern.format(*names) or ", ".join(names)
    match statement.keyword:
        case "":
            return f"{targets} = {value}" if targets else value
        case "return":
            return f"return {value}"
        case "for":
            header = f"for {targets} in {value}"
        case "else":
            header = "else"
        case keyword:
            header = f"{keyword} {value}"
    body = [show_statement(inner, name_of) for inner in statement.body]
    return f"{header}:\n{indented(body or ['pass'])}"


def show(term: Term, name_of: NameOf) -> str:
    match term:
        case Constant(value):
            return _float(value) if isinstance(value, float) else repr(value)
        case Var():
            return name_of(term)
        case Member(name):
            return f"self.{name}" if name else "self"
        case Tree():
            return _show_tree(term, name_of)
    raise AssertionError(f"{term} was never resolved")


def _show_tree(tree: Tree, name_of: NameOf) -> str:
    def operand(child: Term) -> str:
        text = show(child, name_of)
        return text if text.startswith("*") else f"({text})"

    head, parts = tree.head, list(map(operand, tree.children))
    if head == LIST:
        return f"[{', '.join(parts)}]"
    if head == TUPLE:
        return f"({''.join(f'{part}, ' for part in parts)})"
    if head.arguments is None:
        return head.template.format(*parts)
    holes = len(parts) - len(head.arguments)
    passed = [
        f"{argument.keyword}={part}" if argument.keyword else part
        for argument, child, part in zip(
            head.arguments, tree.children[holes:], parts[holes:], strict=True
        )
        if child != argument.default and not (child == UNUSED and argument.default is not None)
    ]
    return f"{head.template.format(*parts[:holes])}({', '.join(passed)})"


def _float(value: float) -> str:
    """A long fraction is written as the expression that a person would have typed."""
    if not math.isfinite(value):
        return "math.nan" if math.isnan(value) else "math.inf" if value > 0 else "-math.inf"
    text = repr(value)
    if len(text) < _LONG_NUMBER or not 1e-4 < abs(value) < 1e4:
        return text
    if value < 0:
        return f"-({_float(-value)})"
    inverse, inverse_square, square = (max(round(value**power), 1) for power in (-1, -2, 2))
    spellings = {
        f"1 / {inverse}": 1 / inverse,
        f"{inverse_square} ** -0.5": inverse_square**-0.5,
        f"{square} ** 0.5": square**0.5,
        **{f"math.log({base})": math.log(base) for base in (2, 8, 10, 16, 100, 10000)},
        "math.pi": math.pi,
        "2 * math.pi": 2 * math.pi,
        "math.sqrt(2 / math.pi)": math.sqrt(2 / math.pi),
    }
    # A number that went through float32 is matched at that precision, and any other exactly.
    is_single = float(str(np.float32(value))) == value
    for spelling, exact in spellings.items():
        if exact == value or (is_single and np.float32(exact) == np.float32(value)):
            return spelling
    return text
