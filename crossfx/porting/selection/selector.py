"""Turns a canonical graph into steps: statements that know which calls and blocks they are in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from crossfx.errors import Refusal, Unsupported, UnsupportedOpError
from crossfx.ir import nest
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, Weight
from crossfx.ir.canonical.op import Composite
from crossfx.ir.node import Node
from crossfx.ir.source import Frame, Origin, Source, path_parts
from crossfx.ir.specs import TensorSpec, tensor_specs
from crossfx.porting.selection import arithmetic, indexing, layers, shapes  # noqa: F401
from crossfx.porting.selection.guards import Guards
from crossfx.porting.selection.matches import IDENTITY, Match, idioms_for, op_of
from crossfx.porting.syntax.terms import (
    NONE,
    Keyword,
    Statement,
    Term,
    Var,
    VaryingSize,
    call,
    expr,
    item,
    map_leaves,
    term,
    writes,
)
from crossfx.porting.targets.base import InPlace, Layer, Target

_REMEDY = "Keep the layer whole with trace(..., intercept=[TheLayer]), and write its port yourself."
# Even if nothing reads these, one checks a size and the other gives a size its value.
_ALWAYS_NEEDED = ("assert_size", "dynamic_iota")
# What a value is called if the original's code gives it no name.
_HINTS = {
    **dict.fromkeys(("arange", "dynamic_iota", "true_positions"), "positions"),
    **dict.fromkeys(("argmax", "argmin", "argsort", "checked_index", "nonzero"), "index"),
    **dict.fromkeys(("softmax", "dropped_softmax"), "weights"),
    **dict.fromkeys(("cross_entropy", "nll_loss", "ctc_loss"), "loss"),
    "attention": "context",
    "mean": "mean",
    "variance": "variance",
    "cos": "cos",
    "sin": "sin",
}
_RESULT_HINTS = {
    "recurrent": ("outputs", "hidden", "cell"),
    "cell": ("hidden", "cell"),
    **dict.fromkeys(("sort", "topk"), ("values", "indices")),
}
_OPERAND_HINTS = {
    "attention": ("query", "key", "value"),
    **dict.fromkeys(("softmax", "dropped_softmax"), ("scores",)),
}


@attrs.define(eq=False)
class Block:
    """An indented block. `header` is its statement, without the body."""

    header: Statement


@attrs.define(eq=False)
class Expansion:
    """One call of an op that the target lacks. Its definition becomes a helper function.

    `parameters` has the names that the definition gives to its operands.
    """

    op: str
    source: Source | None
    parameters: Mapping[Var, str]


Scope = tuple[Frame | Block | Expansion, ...]


@attrs.frozen(eq=False)
class Step:
    """A statement in its scope. `layer` can stand in for its value; `stub` is an opaque call."""

    statement: Statement
    scope: Scope
    op: str = ""
    grad_enabled: bool = True
    layer: Layer | None = None
    stub: Node | None = None


@attrs.frozen
class Selection:
    """`values` has a variable for each input and output of the graph."""

    steps: list[Step]
    values: Mapping[Node, Var]
    weights: Mapping[Var, Weight]
    matches: list[Match]


def select(graph: CanonicalGraph, target: Target, given: Mapping[Node, Match]) -> Selection:
    """Raises UnsupportedOpError, with every op that `target` cannot spell."""
    selector = _Selector(graph, target, given)
    values = selector.add_graph(graph, [Var(node.name, node.tensor_spec) for node in graph.inputs])
    if selector.refusals:
        raise UnsupportedOpError(selector.refusals)
    # Only now, since the rules compare shapes with the sizes among a node's attributes.
    for var in writes(step.statement for step in selector.steps):
        var.spec = var.spec and TensorSpec(tuple(map(selector.simplified, var.shape)), var.dtype)
    return Selection(selector.steps, values, selector.weights, selector.matches)


def match(node: Node) -> Match:
    """The first idiom that fits, or else the node's own op."""
    for idiom in idioms_for(op_of(node)):
        if found := idiom(node):
            return found
    if node.target is operator.getitem and not isinstance(node.args[0].target, Opaque):
        whole = node.args[0]
        parts = {user.args[1]: user for user in whole.users}
        results = tuple(map(parts.get, nest.children(whole.spec) or ()))
        return Match(op_of(whole), whole.args, whole.kwargs, results, whole)
    return Match(op_of(node), node.args, node.kwargs)


def cover(graph: CanonicalGraph, given: Mapping[Node, Match]) -> Iterator[tuple[Node, Match]]:
    """The matches that the outputs need, in order, each with the node where it stands."""
    unread = (node for node in graph.nodes if op_of(node) in _ALWAYS_NEEDED and not node.users)
    needed = {*graph.outputs, *unread}
    matches: dict[Node, Match] = {}
    covered: set[Node | None] = set()
    for node in reversed(graph.nodes):
        if node in needed and node.op == "call_function" and node not in covered:
            found = given.get(node) or match(node)
            matches[found.anchor or node] = found
            covered.update(found.results)
            needed.update(nest.leaves((found.operands, dict(found.attributes)), Node))
    return ((node, matches[node]) for node in graph.nodes if node in matches)


@attrs.frozen
class _Place:
    """Where steps are being added. Inside a definition, `origin` is that of the op's call."""

    scope: Scope = ()
    origin: Origin | None = None


class _Selector:
    def __init__(self, graph: CanonicalGraph, target: Target, given: Mapping[Node, Match]) -> None:
        self._given = given
        self.target = target
        self.steps: list[Step] = []
        self.weights: dict[Var, Weight] = {}
        self.matches: list[Match] = []
        self.refusals: list[Refusal] = []
        self._shapes = graph.shapes.copy()
        self.simplified = Guards(graph.shapes.guards).simplified
        self._by_name: dict[str, Var] = {}
        self._has_scopes = any(
            len(origin.scope) > 1 for node in graph.walk() for origin in node.origins
        )

    def add_graph(
        self, graph: CanonicalGraph, inputs: Sequence[Var], place: _Place | None = None
    ) -> dict[Node, Var]:
        values = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if node.op == "get_attr":
                values[node] = self._weight(graph.weight_of(node))
        for node, found in cover(graph, self._given):
            self._add(node, found, values, place or _Place())
        return values

    def _weight(self, weight: Weight) -> Var:
        if weight.name not in self._by_name:
            var = self._by_name[weight.name] = Var(weight.name.rpartition(".")[2], weight.spec)
            self.weights[var] = weight
        return self._by_name[weight.name]

    def _add(self, node: Node, found: Match, values: dict[Node, Var], outer: _Place) -> None:
        operands = nest.map_leaves(values.__getitem__, found.operands, Node)
        if found.op == IDENTITY:
            values[node] = operands[0]
            return
        origin = outer.origin or (node.origins[0] if node.origins else Origin(""))
        place = _Place(outer.scope if outer.origin else self._scope(origin, outer.scope), origin)
        results = found.results or (node,)
        hints = _RESULT_HINTS.get(found.op) or (_HINTS.get(found.op, ""),) * len(results)
        # A loop reads even those of its results that nothing else does.
        is_control = found.op in _CONTROL_FLOW
        specs = tensor_specs(node.spec) if is_control else [it and it.spec for it in results]
        targets = tuple(map(_variable, hints, specs)) if node.spec is not None else ()
        for operand, hint in zip(operands, _OPERAND_HINTS.get(found.op, ()), strict=False):
            operand.hint = operand.hint or hint
        self.matches.append(found)
        try:
            if isinstance(node.target, Opaque):
                self._add_stub(node, values, targets, place)
            elif node.target is operator.getitem:
                self._emit(item(*operands), targets, place)
            elif found.op in _CONTROL_FLOW:
                _CONTROL_FLOW[found.op](self, place, targets, *operands, **found.attributes)
            else:
                spelled = self._add_spelling(found, operands, targets, place)
                targets = self._add_expansion(node, values, place) if spelled is None else spelled
        except Unsupported as cause:
            reason = cause.reason or f"{self.target.title} has no spelling for it"
            self.refusals.append(
                Refusal(found.op, reason, origin.module_path, origin.source, _REMEDY)
            )
        values.update((n, var) for n, var in zip(results, targets, strict=False) if n is not None)

    def _add_spelling(
        self, found: Match, operands: Sequence[object], targets: tuple[Var, ...], place: _Place
    ) -> tuple[Var, ...] | None:
        """The variables that hold the results, and None if the target has no rule for `found`."""
        layer = self.target.layer(found.op, operands, found.attributes, self.weights)
        spelling = self.target.function(found.op, operands, found.attributes)
        if isinstance(spelling, InPlace):
            for statement in spelling.statements:
                self._emit(statement.value, statement.targets, place)
            return (spelling.result,)
        if spelling is None and not (layer and layer.is_required):
            return None
        self._emit(spelling or NONE, targets, place, op=found.op, layer=layer)
        return targets

    def _add_expansion(self, node: Node, values: dict[Node, Var], place: _Place) -> tuple[Var, ...]:
        if not isinstance(node.target, Composite):
            raise Unsupported()
        for used in node.all_input_nodes:
            # An idiom may have looked through this operand.
            if used not in values:
                self._add(used, Match(op_of(used), used.args, used.kwargs), values, place)
        with self._shapes.activate():
            specs = nest.map_leaves(lambda used: used.spec, node.args, Node)
            definition = node.target.definition(specs, node.kwargs)
        is_short = sum(found.op != IDENTITY for _, found in cover(definition, {})) <= 2
        named = zip(node.target.signature.parameters, node.args, strict=False)
        parameters = {values[used]: name for name, arg in named for used in nest.leaves(arg, Node)}
        expansion = Expansion(node.target.name, node.source, parameters)
        scope = place.scope if is_short else (*place.scope, expansion)
        inputs = [values[used] for used in nest.leaves(node.args, Node)]
        inside = self.add_graph(definition, inputs, _Place(scope, place.origin))
        return tuple(inside[output] for output in definition.outputs)

    def _add_stub(
        self, node: Node, values: Mapping[Node, Var], targets: tuple[Var, ...], place: _Place
    ) -> None:
        args, kwargs = nest.map_leaves(values.__getitem__, node.arguments, Node)
        arguments = term([*nest.leaves((args, kwargs), Var)])
        self._emit(arguments, targets, place, stub=node)

    def _cond(
        self,
        place: _Place,
        targets: tuple[Var, ...],
        predicate: Var,
        *operands: Var,
        then: CanonicalGraph,
        otherwise: CanonicalGraph,
    ) -> None:
        for arm, inside in (
            (then, _inside(place, "if", predicate)),
            (otherwise, _inside(place, "else", NONE)),
        ):
            self._assign(targets, self._add_body(arm, operands, inside), inside)

    def _while_loop(
        self,
        place: _Place,
        targets: tuple[Var, ...],
        *operands: Var,
        condition: CanonicalGraph,
        body: CanonicalGraph,
        carried: int,
    ) -> None:
        state, goes_on = (*targets, *operands[carried:]), (Var("goes_on"),)
        inside = _inside(place, "while", goes_on[0])
        self._assign(targets, operands[:carried], place)
        self._assign(goes_on, self._add_body(condition, state, place), place)
        self._assign(targets, self._add_body(body, state, inside), inside)
        self._assign(goes_on, self._add_body(condition, state, inside), inside)

    def _scan(
        self,
        place: _Place,
        targets: tuple[Var, ...],
        *operands: Var,
        body: CanonicalGraph,
        carried: int,
        scanned: int,
        reverse: bool,
    ) -> None:
        sequences, time = operands[carried : carried + scanned], Var("time")
        steps = call("range", expr("{}.shape[0]", sequences[0]))
        inside = _inside(place, "for", call("reversed", steps) if reverse else steps, time)
        collected = [Var("outputs") for _ in targets[carried:]]
        rows = [Var("row", TensorSpec(x.shape[1:], x.dtype)) for x in sequences]
        self._assign(targets[:carried], operands[:carried], place)
        for outputs in collected:
            self._emit(term([]), (outputs,), place)
        for row, sequence in zip(rows, sequences, strict=True):
            self._emit(item(sequence, time), (row,), inside)
        inputs = [*targets[:carried], *rows, *operands[carried + scanned :]]
        results = self._add_body(body, inputs, inside)
        for outputs, result in zip(collected, results[carried:], strict=True):
            self._emit(call("{}.append", outputs, result), (), inside)
        self._assign(targets[:carried], results[:carried], inside)
        for outputs, target in zip(collected, targets[carried:], strict=True):
            in_order = expr("{}[::-1]", outputs) if reverse else outputs
            self._emit(call(f"{self.target.name}.stack", in_order), (target,), place)

    def _add_body(self, body: CanonicalGraph, inputs: Sequence[Var], place: _Place) -> list[Var]:
        is_defined = any(node.origins for node in body.nodes) and place.origin is not None
        in_helper = any(isinstance(part, Expansion) for part in place.scope)
        own_origins = is_defined and not in_helper
        values = self.add_graph(body, inputs, _Place(place.scope, None) if own_origins else place)
        return [values[output] for output in body.outputs]

    def _assign(self, targets: Sequence[Var], values: Sequence[Var], place: _Place) -> None:
        if targets:
            self._emit(values[0] if len(values) == 1 else term((*values,)), (*targets,), place)

    def _emit(
        self,
        value: Term,
        targets: tuple[Var, ...],
        place: _Place,
        *,
        op: str = "",
        layer: Layer | None = None,
        stub: Node | None = None,
    ) -> None:
        origin = place.origin or Origin("")
        in_helper = any(isinstance(part, Expansion) for part in place.scope)
        value = map_leaves(self._with_simpler_size, value)
        statement = Statement(value, targets, source=None if in_helper else origin.source)
        layer = None if in_helper else layer
        self.steps.append(Step(statement, place.scope, op, origin.grad_enabled, layer, stub))

    def _with_simpler_size(self, leaf: Term) -> Term:
        return term(self.simplified(leaf.dim), "size") if isinstance(leaf, VaryingSize) else leaf

    def _scope(self, origin: Origin, enclosing: Scope) -> Scope:
        """The frames of `origin`, after the blocks that are open. The root has no frame."""
        frames = origin.scope if self._has_scopes else _frames_from_path(origin)
        paths = {"", *(part.path for part in enclosing if isinstance(part, Frame))}
        scope = list(enclosing)
        for frame in frames:
            # A layer that calls itself is unrolled.
            if frame.path not in paths:
                paths.add(frame.path)
                scope.append(frame)
        return tuple(scope)


_CONTROL_FLOW: dict[str, Callable[..., None]] = {
    "cond": _Selector._cond,
    "while_loop": _Selector._while_loop,
    "scan": _Selector._scan,
}


def _inside(place: _Place, keyword: Keyword, value: Term, *targets: Var) -> _Place:
    return _Place((*place.scope, Block(Statement(value, targets, keyword))), place.origin)


def _variable(hint: str, given: object) -> Var:
    spec = given if isinstance(given, TensorSpec) else None
    return Var("mask" if spec and spec.dtype == "bool" else hint, spec)


def _frames_from_path(origin: Origin) -> Iterator[Frame]:
    """For graphs that know at most the innermost call. A list of layers is never called."""
    known = {frame.path: frame for frame in origin.scope}
    parts = path_parts(origin.module_path)
    for depth in range(1, len(parts) + 1):
        path = ".".join(parts[:depth])
        if depth == len(parts) or not parts[depth].isdigit():
            yield known.get(path, Frame(path, ""))
