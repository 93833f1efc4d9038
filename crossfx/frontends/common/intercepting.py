"""Applies a trace's interception rules to the calls that a recorder sees."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.model_index import ModelIndex, join
from crossfx.frontends.common.patching import Function
from crossfx.frontends.common.reachability import variables
from crossfx.ir.interception import Interception
from crossfx.ir.nest import Arguments


def include_objects(model: ModelIndex, interception: Interception) -> None:
    """Show the rules the callable objects that the model's layers and functions hold."""
    if interception.rules:
        held = [
            (join(path, name), x) for path, layer in model.layers for name, x in vars(layer).items()
        ]
        interception.include_objects([*held, *(x for f in model.functions for x in variables(f))])


def locate_layer(
    model: ModelIndex, interception: Interception, place: TraceLocation, layer: object
) -> tuple[str | None, bool]:
    """The path of a layer that is being called, and whether it is intercepted.

    A layer that the model does not hold gets a path, unless it is no more than a function.
    """
    path = model.path_of(layer)
    if path is None and (model.has_weights(layer) or interception.matches_layer(layer, "")):
        path = model.add(type(layer).__name__.lower(), layer)
    if not path or not interception.matches_layer(layer, path):
        return path, False
    # A converter, and the rebuilt module, would see the layer as it was.
    if names := [name for name in model.changed_attributes(layer) if "hook" not in name]:
        place.refuse(
            f"the model sets {', '.join(names)} on the intercepted layer {path} as it runs",
            "Pass that as an argument, or intercept the layer that sets it.",
        )
    return path, True


def is_leaf(
    model: ModelIndex, rules: Interception, top: object, is_plain: Callable[[Any, str], bool]
) -> bool:
    """Whether a layer stays one node: all in it are plain built-in layers, and not intercepted.

    Nor may the model have just changed it, since a node would call it as it was.
    """
    path = model.path_of(top)
    if not path:
        return False
    layers = model.walk(top, path)
    is_whole = all(is_plain(x, inner) and not rules.matches_layer(x, inner) for inner, x in layers)
    return is_whole and not model.changed_attributes(top)


def rule_for_call(
    interception: Interception, plain: Function, args: Arguments
) -> tuple[Function | None, int]:
    """The rule that a call of a Python function matches, and how many of `args` it has bound."""
    if target := interception.object_call(plain, args):
        return target, 1
    for rule in filter(interception.rules.__contains__, interception.functions):
        is_bound = getattr(rule, "__func__", None) is plain
        if rule is plain or (is_bound and args and args[0] is getattr(rule, "__self__", None)):
            interception.matches_function(rule)
            return rule, int(is_bound)
    return None, 0
