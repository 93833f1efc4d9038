"""A graph in Graphviz's DOT language: modules as boxes, and shapes on the edges."""

from __future__ import annotations

import html
import itertools
import operator
import subprocess
from collections.abc import Iterator, Sequence

import attrs

from crossfx.errors import InputError, MissingExtraError
from crossfx.ir import nest
from crossfx.ir.node import Node, enclosing_layers, target_of
from crossfx.ir.source import path_parts
from crossfx.ir.specs import DimSpec, TensorSpec, tensor_specs
from crossfx.ir.tables import Flops, Row, describe_target, total_flops

# With no depth given, modules are opened for as long as the picture has no more boxes than this.
_MOST_BOXES = 40
# Where modules are folded, so is a run of more calls than this, such as those that build a mask.
_LONGEST_RUN = 6
_LONGEST_TEXT = 48
_FILLS = {"input": "#dff3e3", "output": "#dff3e3", "layer": "#dce9fb", "module": "#fdeecd"}
_PREAMBLE = (
    'graph [fontname="Helvetica", fontsize=10, fontcolor="#5d6778", color="#b8c0cc", '
    "style=rounded, labeljust=l, ranksep=0.16, nodesep=0.3, bgcolor=white]",
    'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", '
    'color="#8792a3", height=0.3, margin="0.12,0.04"]',
    'edge [fontname="Helvetica", fontsize=9, fontcolor="#5d6778", color="#8792a3", arrowsize=0.6]',
)


@attrs.frozen
class _Level:
    """Something that encloses nodes: a module, or the body of a region, branch or loop."""

    label: str
    module_path: str | None = None


@attrs.define
class _Box:
    """One node, a run of calls, or one call of a folded module, which is the last of `levels`."""

    levels: tuple[_Level, ...]
    nodes: list[Node]
    is_folded: bool


def to_dot(rows: Sequence[Row], flops: Flops, depth: int | None) -> str:
    """Modules more than `depth` levels down are folded into their ancestor at that depth."""
    if depth is not None and (not isinstance(depth, int) or depth < 1):
        raise InputError(f"the depth is {depth!r}. Give 1 or more, or none to fit a page.")
    picture = _Picture(rows, flops)
    if depth is None:
        deepest = max((len(path_parts(node.module_path)) for _, node in rows), default=0)
        fitting = (n for n in range(deepest + 1, 1, -1) if len(picture.boxes(n)) <= _MOST_BOXES)
        depth = next(fitting, 1)
    return "\n".join(["digraph model {", *(f"  {line}" for line in picture.lines(depth)), "}\n"])


def render(dot: str, file_format: str) -> bytes:
    """`file_format` is one of Graphviz's, such as svg, png or pdf."""
    try:
        done = subprocess.run(
            ["dot", f"-T{file_format}"], input=dot.encode(), capture_output=True, check=False
        )
    except FileNotFoundError:
        raise MissingExtraError(
            "Graphviz's dot program is not installed. Install it (apt install graphviz, or brew "
            "install graphviz), or write a .dot file and render it elsewhere."
        ) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
        raise InputError(f"Graphviz failed: {cause}. Draw an .svg file, or at a smaller depth.")
    return done.stdout


class _Picture:
    """Weights, sizes, the inputs of bodies and the picking of one result get no box."""

    def __init__(self, rows: Sequence[Row], flops: Flops) -> None:
        self._flops = flops
        self._levels: dict[Node, tuple[_Level, ...]] = {}
        self._sources: dict[Node, list[Node]] = {}
        self._results: dict[Node, list[Node]] = {}
        holders: list[Node] = []
        for depth, node in rows:
            holders[depth:] = [node]
            self._place(node, holders[-2] if depth else None)
        # A node with bodies is drawn after them, where their results arrive.
        order = {node: index for index, (_, node) in enumerate(rows)}
        for holder in reversed(self._results):
            order[holder] = max(order[node] for node in self._results[holder])
        self._drawn = sorted(self._levels.keys() - self._sources.keys(), key=order.__getitem__)

    def boxes(self, depth: int) -> list[_Box]:
        boxes: list[_Box] = []
        for node in self._drawn:
            levels = self._levels[node]
            modules = [i for i, level in enumerate(levels) if level.module_path is not None]
            is_folded = len(modules) >= depth
            levels = levels[: modules[depth - 1] + 1] if is_folded else levels
            if is_folded and boxes and boxes[-1].is_folded and boxes[-1].levels == levels:
                boxes[-1].nodes.append(node)
            else:
                boxes.append(_Box(levels, [node], is_folded))
        return list(_fold_runs(boxes)) if any(box.is_folded for box in boxes) else boxes

    def lines(self, depth: int) -> Iterator[str]:
        boxes = self.boxes(depth)
        names = {node: _quoted(box.nodes[0].name) for box in boxes for node in box.nodes}
        yield from _PREAMBLE
        yield from self._clusters(boxes, 0, names)
        edges: dict[tuple[str, str], dict[Node, None]] = {}
        for node in self._drawn:
            for used in self._inputs(node):
                for source in self._producers(used):
                    if names[source] != names[node]:
                        edges.setdefault((names[source], names[node]), {})[used] = None
        shown: set[Node] = set()
        for (tail, head), values in edges.items():
            # A value that goes many ways, such as a mask, has its shape on the first edge only.
            shapes = [
                _shape(spec) for x in values if x not in shown for spec in tensor_specs(x.spec)
            ]
            shown.update(values)
            label = _text(" " + ", ".join(dict.fromkeys(shapes)))
            yield f"{tail} -> {head} [label=<{label}>]"

    def _place(self, node: Node, holder: Node | None) -> None:
        parts = enclosing_layers(node)
        levels = [_Level(part, ".".join(parts[: i + 1])) for i, part in enumerate(parts)]
        if holder is not None:
            outer = self._levels[holder]
            role = next(key for key, value in holder.kwargs.items() if value is node.graph)
            inner = [level for level in levels if level not in outer]
            levels = [*outer, _Level(f"{holder.name}: {role}"), *inner]
        self._levels[node] = tuple(levels)
        is_size = nest.leaves(node.spec, DimSpec) and not tensor_specs(node.spec)
        if node.op == "get_attr" or (is_size and node.op.startswith("call")):
            self._sources[node] = []
        elif node.target is operator.getitem and node.all_input_nodes == list(node.args[:1]):
            if nest.children(node.args[0].spec) is not None:
                self._sources[node] = node.all_input_nodes
        elif holder is not None and node.op == "placeholder":
            # Operands end the node's args, though a loop's body may take more than it is given.
            position = node.graph.placeholders.index(node) - len(node.graph.placeholders)
            self._sources[node] = nest.leaves(holder.args[position:][:1], Node)
        elif holder is not None and node.op == "output":
            self._sources[node] = node.all_input_nodes
            self._results.setdefault(holder, []).append(node)

    def _inputs(self, node: Node) -> list[Node]:
        if node not in self._results:
            return node.all_input_nodes
        predicate = nest.leaves(node.args[: getattr(node.target, "leading_operands", None)], Node)
        return [*predicate, *(x for end in self._results[node] for x in end.all_input_nodes)]

    def _producers(self, node: Node) -> list[Node]:
        if node not in self._sources:
            return [node]
        return [producer for used in self._sources[node] for producer in self._producers(used)]

    def _clusters(self, boxes: list[_Box], index: int, names: dict[Node, str]) -> Iterator[str]:
        def enclosing(box: _Box) -> _Level | None:
            return box.levels[index] if index < len(box.levels) - box.is_folded else None

        for level, run in itertools.groupby(boxes, enclosing):
            inside = list(run)
            if level is None:
                yield from (f"{names[box.nodes[0]]} [{self._looks(box)}]" for box in inside)
                continue
            first = inside[0].nodes[0]
            title = f"{level.label}  {_class_at(first, level.module_path)}"
            style = "rounded" if level.module_path else "dashed"
            yield f"subgraph {_quoted(f'cluster {index} {first.name}')} {{"
            yield f"  label=<{_text(title)}>; style={style}"
            yield from (f"  {line}" for line in self._clusters(inside, index + 1, names))
            yield "}"

    def _looks(self, box: _Box) -> str:
        first = box.nodes[0]
        weights = [x for node in box.nodes for x in node.all_input_nodes if x.op == "get_attr"]
        if box.is_folded or first.op == "call_module":
            path = box.levels[-1].module_path if box.is_folded else target_of(first, str)
            title, kind, notes = path, _class_at(first, path), []
        elif len(box.nodes) > 1:
            calls = dict.fromkeys(map(_call_name, box.nodes))
            title, kind = f"{len(box.nodes)} calls", ""
            notes = [", ".join([*calls][:4]) + ", ..." * (len(calls) > 4)]
        else:
            title, kind = first.name, _call_name(first) if first.op.startswith("call") else ""
            kind = "" if first.name.startswith(kind) else kind
            notes = [target_of(weight, str) for weight in weights]
        held = {x.target: x.parameter_count for x in (*box.nodes, *weights) if x.parameter_count}
        flops, is_whole = total_flops(self._flops.get(node, 0) for node in box.nodes)
        costs = [f"{_abbreviated(sum(held.values()))} params"] if held else []
        if isinstance(flops, int) and flops and is_whole:
            costs.append(f"{_abbreviated(flops)} flops")
        small = "".join(
            f'<br/><font point-size="9" color="#5d6778">{_text(note)}</font>'
            for note in [*notes[:3], *filter(None, [", ".join(costs)])]
        )
        fill = _FILLS.get("module" if box.is_folded else first.kind, "#f4f6f9")
        heading = f"<b>{_text(str(title))}</b>{_text(f'  {kind}') if kind else ''}"
        return f'label=<{heading}{small}>, fillcolor="{fill}"'


def _fold_runs(boxes: list[_Box]) -> Iterator[_Box]:
    def run_of(box: _Box) -> object:
        is_call = not box.is_folded and box.nodes[0].op in ("call_function", "call_method")
        return is_call and box.levels

    for levels, run in itertools.groupby(boxes, run_of):
        members = list(run)
        if levels is not False and len(members) > _LONGEST_RUN:
            yield attrs.evolve(members[0], nodes=[box.nodes[0] for box in members])
        else:
            yield from members


def _call_name(node: Node) -> str:
    name = describe_target(node.target)
    return name if "(" in name else name.rpartition(".")[2]


def _class_at(node: Node, path: str | None) -> str:
    layer = node.graph.namespace.find(path) if path else None
    return "" if layer is None else type(layer).__name__


def _abbreviated(count: int) -> str:
    """For example 25.6M."""
    power = min((len(str(int(float(f"{count:.3g}")))) - 1) // 3, 4)
    return f"{count / 1000**power:.3g}{' kMGT'[power]}".strip()


def _shape(spec: TensorSpec) -> str:
    sizes = "\u00d7".join(f"({n})" if " " in str(n) else str(n) for n in spec.shape) or "scalar"
    return sizes if spec.dtype == "float32" else f"{sizes} {spec.dtype}"


def _text(text: str) -> str:
    """For an HTML-like label, in which Graphviz reads markup and backslash escapes."""
    text = text if len(text) <= _LONGEST_TEXT else f"...{text[3 - _LONGEST_TEXT :]}"
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return html.escape(printable).replace("\\", "\\\\")


def _quoted(name: str) -> str:
    return '"' + "".join(c if c.isalnum() or c in "_ " else f"%{ord(c):x}" for c in name) + '"'
