"""Gives each weight a home in the tree of modules, and picks the built-in layers.

A call of one of the original's layers that does a single thing becomes the target's own layer. A
layer that does more around that thing derives from it. Any other weight is a plain parameter or
buffer, which functions read.
"""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs

from crossfx.ir import dtypes
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.source import Frame
from crossfx.porting.selection.matches import is_unnamed
from crossfx.porting.selection.selector import Scope, Step
from crossfx.porting.structure import tables
from crossfx.porting.structure.modules import Module, Reference
from crossfx.porting.syntax.terms import (
    DEVICE,
    NONE,
    Term,
    Var,
    VaryingSize,
    call,
    expr,
    leaves,
    substitute,
)
from crossfx.porting.targets.base import Layer, LayerWeight, Target

_USUAL_NAMES = re.compile(r"_?(weight|bias|scale|mean|variance)|running_(mean|var)|\w+_l\d+\w*")
_SCALES = re.compile("weight|gamma|scale|gain")
_LAYER_NAMES = {"batch_norm": "bn", "recurrent": "rnn"}


@attrs.frozen
class Placement:
    """`references` has the home of each variable that stands for a module or a weight."""

    root: Module
    steps: list[Step]
    references: Mapping[Var, Reference]


def place(
    steps: Sequence[Step], weights: Mapping[Var, Weight], returned: Iterable[Var], target: Target
) -> Placement:
    frames = (part for step in steps for part in step.scope if isinstance(part, Frame))
    kinds = {frame.path: frame.kind for frame in frames}
    placer = _Placer(steps, weights, target)
    steps = [placer.with_layer(step) for step in steps]
    written = placer.place_tensors(steps, returned)
    dissolved = placer.dissolved(steps)
    steps = [_in_its_caller(step, dissolved, written) for step in steps]
    root = placer.root
    references = {module.var: Reference(module) for module in root.walk()} | placer.references
    first_use: dict[Module, int] = {}
    for position, step in enumerate(steps):
        used = [references[v].module for v in leaves(step.statement.value, Var) if v in references]
        used += [root.at(path) for path in filter(None, map(_path, step.scope))]
        for module in used:
            while module.parent is not None and module not in first_use:
                first_use[module], module = position, module.parent
    for module in list(root.walk()):
        module.kind = kinds.get(module.original_path, "")
        in_order = sorted(module.children.values(), key=lambda it: first_use.get(it, len(steps)))
        module.children = {child.key: child for child in in_order}
    root.name_children(target.reserved)
    return Placement(root, steps, {m.var: Reference(m) for m in root.walk()} | references)


def _in_its_caller(step: Step, dissolved: Collection[str], written: Mapping[Var, Term]) -> Step:
    """`step` without its dissolved frames, and at the line that called the outermost of them."""
    gone = [part for part in step.scope if isinstance(part, Frame) and part.path in dissolved]
    source = (gone[0].source if gone else None) or step.statement.source
    value = substitute(step.statement.value, written)
    statement = attrs.evolve(step.statement, value=value, source=source)
    return attrs.evolve(
        step, statement=statement, scope=tuple(p for p in step.scope if p not in gone)
    )


class _Placer:
    def __init__(self, steps: Sequence[Step], weights: Mapping[Var, Weight], target: Target):
        self.root, self.references = Module(), dict[Var, Reference]()
        self._weights, self._target = weights, target
        self._built_in: dict[str, Module] = {}
        self._steps_at: dict[str, list[Step]] = collections.defaultdict(list)
        self._weights_under: dict[str, set[Var]] = collections.defaultdict(set)
        for step in steps:
            for path in filter(None, map(_path, step.scope)):
                self._steps_at[path].append(step)
        for var, weight in weights.items():
            for path in _enclosing_paths(weight.name):
                self._weights_under[path].add(var)
        self._compound = {
            _path(first.scope[-1])
            for first, second in itertools.pairwise(steps)
            if first.scope and first.scope == second.scope
        }
        self._holders = {path for called in self._steps_at for path in _enclosing_paths(called)}

    def with_layer(self, step: Step) -> Step:
        """`step`, calling its built-in layer if that has a place."""
        layer = step.layer
        callee = layer and (self._for_weights if layer.weights else self._for_call)(step, layer)
        if layer is None or callee is None:
            return step
        value = layer.result(call("{}", callee, *layer.inputs))
        statement = attrs.evolve(step.statement, value=value, pattern=layer.pattern)
        return attrs.evolve(step, statement=statement)

    def _for_call(self, step: Step, layer: Layer) -> Term | None:
        """A layer without weights has a place only where the original calls one."""
        path = self._sole_call(step, layer)
        if path is None or not _is_owned(step.scope) or not _is_fixed(layer.constructor):
            return None
        return self._add_built_in(path, layer).var

    def _for_weights(self, step: Step, layer: Layer) -> Term | None:
        stored = {entry.var for entry in layer.weights.values()}
        names = [self._weights[var].name.rpartition(".") for var in stored]
        parents = {parent for parent, _, _ in names}
        parent = parents.pop() if len(parents) == 1 else None
        running = _running(step.scope)
        if taken := [self.references[var].module for var in stored if var in self.references]:
            home = taken[0]
            if home.weights == layer.weights and home.constructor == layer.constructor:
                return home.var
            if home.weights == layer.weights and home.base == layer.constructor:
                return expr("super().forward") if home is self.root.at(running) else None
            return self._add_unnamed(step, layer).var if layer.is_required else None
        path = self._sole_call(step, layer)
        if path is not None and (parent == path or parent not in self._steps_at):
            return self._add_built_in(path, layer).var
        is_usual = all(_USUAL_NAMES.fullmatch(name) for _, _, name in names)
        if parent == running and is_usual and not (module := self.root.at(running)).base:
            module.base = layer.constructor
            self._store(module, layer)
            return expr("super().forward")
        is_free = parent not in self._steps_at and parent not in self._holders
        if parent and is_free and self._weights_under[parent] == stored:
            return self._add_built_in(parent, layer).var
        return self._add_unnamed(step, layer).var if layer.is_required else None

    def _sole_call(self, step: Step, layer: Layer) -> str | None:
        """The path of the layer that is running, if `layer` is all that it ever is."""
        path = _path(step.scope[-1]) if step.scope else None
        if path is None or path in self._holders:
            return None
        steps = self._steps_at[path]
        is_alone = path not in self._compound and all(
            _path(other.scope[-1]) == path
            and other.layer
            and (other.layer.constructor, other.layer.weights) == (layer.constructor, layer.weights)
            for other in steps
        )
        stored = {entry.var for entry in layer.weights.values()}
        return path if is_alone and self._weights_under[path] <= stored else None

    def _add_built_in(self, path: str, layer: Layer) -> Module:
        module = self._built_in[path] = self.root.at(path)
        module.constructor = layer.constructor
        self._store(module, layer)
        return module

    def _add_unnamed(self, step: Step, layer: Layer) -> Module:
        module = self.root.at(_running(step.scope)).add(_LAYER_NAMES.get(step.op, step.op))
        module.constructor = layer.constructor
        self._store(module, layer)
        return module

    def _store(self, module: Module, layer: Layer) -> None:
        module.weights = dict(layer.weights)
        for name, stored in layer.weights.items():
            self.references.setdefault(stored.var, self._reference(module, name, stored))

    def _reference(self, module: Module, name: str, stored: LayerWeight) -> Reference:
        def read(layer: Term) -> Term:
            tensor = expr(f"{{}}.{name}{'.T' * stored.transposed}", layer)
            if stored.shape in (None, stored.var.shape):
                return tensor
            return call("{}.reshape", tensor, *self._target.sizes(stored.var.shape))

        return Reference(module, read)

    def place_tensors(self, steps: Sequence[Step], returned: Iterable[Var]) -> dict[Var, Term]:
        """Place the weights that no layer has. Returns those to spell out at each use."""
        users: dict[Var, set[str]] = {var: {""} for var in returned}
        for step in steps:
            for var in leaves(step.statement.value, Var):
                users.setdefault(var, set()).add(_running(step.scope))
        written: dict[Var, Term] = {}
        for var, weight in self._weights.items():
            if var in self.references or var not in users:
                continue
            parent, _, name = weight.name.rpartition(".")
            formula = self._formula(weight)
            if is_unnamed(weight):
                if formula is not None and var not in returned:
                    written[var] = formula
                    continue
                parent, name = min(users[var]) if len(users[var]) == 1 else "", "table"
            module = self.root.at(parent).add(name)
            self._make_tensor(module, var, weight, formula)
            self.references[var] = Reference(module)
        return written

    def _formula(self, weight: Weight) -> Term | None:
        if weight.role == "parameter":
            return None
        may_be_state = weight.role == "buffer" and weight.spec.dtype in dtypes.FLOATS
        return tables.formula(weight.array(), self._target, may_be_state)

    def _make_tensor(self, module: Module, var: Var, weight: Weight, formula: Term | None) -> None:
        shape, dtype = weight.spec.shape, weight.spec.dtype
        if weight.role == "parameter":
            fill = None if len(shape) > 1 else int(bool(_SCALES.search(module.key)))
            module.storage, made = "parameter", self._target.parameter(shape, dtype, fill)
        elif formula is None:
            module.storage, made = "buffer", self._target.full(shape, 0, dtype)
        else:
            module.storage, made = "computed", formula
        module.constructor = substitute(made, {DEVICE: NONE})
        module.weights = {} if module.storage == "computed" else {"": LayerWeight(var)}

    def dissolved(self, steps: Sequence[Step]) -> set[str]:
        """The paths whose calls get no class: their statements belong to their callers.

        Besides the built-in layers, these have no weights of their own, and either use another's,
        as a tied output layer does, or are called by a module that does not hold them.
        """
        homes = self.references.keys() | {module.var for module in self._built_in.values()}
        paths = set(self._built_in)
        for step in steps:
            reads_a_member = not homes.isdisjoint(leaves(step.statement.value, Var))
            for depth, path in enumerate(map(_path, step.scope), 1):
                is_bare = path and path not in self._holders and not self._weights_under[path]
                is_shared = reads_a_member or not _is_owned(step.scope[:depth])
                if path and is_bare and is_shared and not self._has_members(path):
                    paths.add(path)
        return paths

    def _has_members(self, path: str) -> bool:
        module: Module | None = self.root
        for key in path.split("."):
            module = module and module.children.get(key)
        return bool(module and module.children)


def _path(part: object) -> str | None:
    return part.path if isinstance(part, Frame) else None


def _running(scope: Scope) -> str:
    """The path of the innermost module that is running."""
    return next(filter(None, map(_path, reversed(scope))), "")


def _is_owned(scope: Scope) -> bool:
    """Whether the last module in `scope` is held by its caller."""
    caller = _running(scope[:-1])
    return not caller or _running(scope).startswith(f"{caller}.")


def _is_fixed(constructor: Term) -> bool:
    return not leaves(constructor, VaryingSize)


def _enclosing_paths(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts))]
