"""One table printer for both frameworks and both levels."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.dims import Dim
from crossfx.ir.names import import_path
from crossfx.ir.node import Node, enclosing_layers
from crossfx.ir.specs import DimSpec, Spec, TensorSpec

# A node, with the depth of its subgraph.
Row = tuple[int, Node]
# None is a count that is not known, such as that of an intercepted layer.
Flops = Mapping[Node, Dim | None]

_LONGEST_CONSTANT = 60


def describe_target(target: object) -> str:
    """A function's public name, such as ``torch.nn.functional.relu``. Never an address."""
    if isinstance(target, str):
        return target
    if isinstance(target, functools.partial):
        return f"partial({describe_target(target.func)})"
    name = getattr(target, "__name__", None)
    if name is None or type(target).__str__ is not object.__str__:
        return without_address(str(target))
    module = getattr(target, "__module__", None)
    return import_path(target) or (f"{module}.{name}" if module else name)


def describe_value(value: Any) -> str:
    """An argument as Python would print it, with nodes by name."""
    container = type(value)
    if container is tuple:
        return _as_tuple([describe_value(item) for item in value])
    if container is list:
        return f"[{', '.join(map(describe_value, value))}]"
    if container is dict:
        return "{" + ", ".join(f"{k!r}: {describe_value(v)}" for k, v in value.items()) + "}"
    if container is slice:
        return f"slice{describe_value((value.start, value.stop, value.step))}"
    if container is nest.Record:
        fields = ", ".join(f"{key}={describe_value(item)}" for key, item in value.fields.items())
        return f"{value.name}({fields})"
    if container is Node or container is TensorSpec:
        return str(value)
    if container in (set, frozenset):
        return "{" + ", ".join(sorted(map(describe_value, value))) + "}"
    if callable(value) and hasattr(value, "__name__"):
        return describe_target(value)
    text = " ".join(without_address(repr(value)).split())
    return text if len(text) <= _LONGEST_CONSTANT else f"{text[: _LONGEST_CONSTANT - 3]}..."


def _describe_spec(spec: Spec, of_tensor: Callable[[TensorSpec], str], dim: str = "") -> str:
    if isinstance(spec, TensorSpec):
        return of_tensor(spec)
    if isinstance(spec, DimSpec):
        return dim or str(spec.size)
    items = nest.children(spec)
    if not items:
        return ""
    parts = [_describe_spec(item, of_tensor, dim) or "-" for item in items.values()]
    return f"[{', '.join(parts)}]"


def _as_tuple(parts: Sequence[str]) -> str:
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"


def without_address(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


COLUMNS: dict[str, Callable[[Node], str]] = {
    "opcode": lambda node: node.op,
    "name": lambda node: node.name,
    "target": lambda node: describe_target(node.target),
    "args": lambda node: describe_value(node.args),
    "kwargs": lambda node: describe_value(dict(node.kwargs)),
    "shape": lambda node: _describe_spec(node.spec, lambda spec: describe_value(spec.shape)),
    "dtype": lambda node: _describe_spec(node.spec, lambda spec: spec.dtype, dim="dim"),
    "kind": lambda node: node.kind,
    "params": lambda node: str(node.parameter_count or ""),
    "module_path": lambda node: node.module_path,
    "source": lambda node: node.source.brief if node.source else "",
}
COLUMN_NAMES = (*COLUMNS, "flops")
_ALIASES = {"op": "opcode", "parameters": "params", "module": "module_path"}
_FX_COLUMNS = ("opcode", "name", "target", "args", "kwargs")


def render(
    rows: Sequence[Row], columns: Sequence[str] | None, count: Callable[[], Flops], style: str
) -> str:
    """A table of nodes in one of tabulate's styles. With flops, their totals follow it."""
    if columns is None:
        has_specs = any(COLUMNS["shape"](node) for _, node in rows)
        columns = (*_FX_COLUMNS, "shape", "dtype") if has_specs else _FX_COLUMNS
    elif isinstance(columns, str):
        columns = COLUMN_NAMES if columns == "all" else re.split(r"\s*,\s*", columns)
    unknown = [column for column in columns if _ALIASES.get(column, column) not in COLUMN_NAMES]
    if unknown or not columns:
        raise InputError(f"there are no columns {unknown}. Choose from {', '.join(COLUMN_NAMES)}.")
    flops = count() if "flops" in columns else {}
    cell_of = {**COLUMNS, "flops": lambda node: _describe_flops([flops.get(node, 0)])}
    cells = [cell_of[_ALIASES.get(column, column)] for column in columns]
    table = [
        ["  " * depth + cells[0](node), *(cell(node) for cell in cells[1:])] for depth, node in rows
    ]
    tables = [(columns, table), *([_totals(flops)] if "flops" in columns else [])]
    return "\n\n".join(
        tabulate(body, list(headers), style, disable_numparse=True, preserve_whitespace=True)
        for headers, body in tables
    )


def total_flops(counts: Iterable[Dim | None]) -> tuple[Dim, bool]:
    """The sum of the counts that are known, and whether that is all of them."""
    counts = list(counts)
    known = [count for count in counts if count is not None]
    return sum(known, 0), len(known) == len(counts)


def _describe_flops(counts: Iterable[Dim | None]) -> str:
    total, is_whole = total_flops(counts)
    return " + ".join(([] if total == 0 else [str(total)]) + ([] if is_whole else ["?"]))


def _totals(flops: Flops) -> tuple[Sequence[str], list[list[str]]]:
    """A layer that is one row of the table above gets no total."""
    by_module: dict[str, list[Dim | None]] = {}
    for node, count in flops.items():
        parts = enclosing_layers(node)
        for length in range(1, len(parts) + 1) if count != 0 else ():
            by_module.setdefault(".".join(parts[:length]), []).append(count)
    rows = [[path, _describe_flops(counts)] for path, counts in by_module.items()]
    return ("module", "flops"), [*rows, ["total", _describe_flops(flops.values()) or "0"]]
