"""The statements that freeze what the original does not train."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping

from crossfx.ir.canonical.graph import Weight
from crossfx.porting.structure.modules import Module
from crossfx.porting.syntax.terms import Statement, Tree, Var, call, expr
from crossfx.porting.targets.base import Target

_FEWEST_IN_A_LOOP = 3


def freezing(root: Module, weights: Mapping[Var, Weight], target: Target) -> list[Statement]:
    """Freezes whole kinds of layer, such as a detector's norms, and the largest other parts."""
    trained = {module: dict(_parameters(module, weights)) for module in root.walk()}

    def is_frozen(*modules: Module) -> bool:
        return {it for module in modules for it in trained[module].values()} == {False}

    def parts(module: Module) -> Iterator[tuple[Module, Statement]]:
        access = root.access(module)
        if is_frozen(*module.walk()):
            yield module, target.freeze(access, module.storage == "module")
            return
        for name, is_trained in trained[module].items():
            if not is_trained and name.isidentifier():
                yield module, target.freeze(expr(f"{{}}.{name}", access), is_module=False)
        for child in module.children.values():
            yield from parts(child)

    found, loops = list(parts(root)), []
    for kind, count in collections.Counter(_class_of(module) for module, _ in found).items():
        layers = (module for module in trained if _class_of(module) == kind)
        if kind and count >= _FEWEST_IN_A_LOOP and all(map(is_frozen, layers)):
            found = [(module, line) for module, line in found if _class_of(module) != kind]
            loops.append(_for_each(kind, target))
    return [*(line for _, line in found), *loops]


def _parameters(module: Module, weights: Mapping[Var, Weight]) -> Iterator[tuple[str, bool]]:
    """Each of the port's parameters, and whether the original trains it."""
    for name, stored in module.weights.items():
        weight = weights[stored.var]
        if weight.role == "parameter" or name in ("weight", "bias"):
            yield name, weight.trainable and not stored.is_zero


def _class_of(module: Module) -> str:
    """The name of its class, if it is a layer that holds no others."""
    made = module.constructor
    while isinstance(made, Tree) and made.head.template == "{}.to":
        made = made.children[0]
    is_leaf = module.storage == "module" and not module.children
    return made.head.template if is_leaf and isinstance(made, Tree) else ""


def _for_each(kind: str, target: Target) -> Statement:
    layer = Var("layer")
    test = expr(f"type({{}}) is {kind}", layer)
    body = Statement(test, keyword="if", body=(target.freeze(layer, is_module=True),))
    return Statement(call(f"self.{target.word('modules')}"), (layer,), "for", (body,))
