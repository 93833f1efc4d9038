"""The tables that the families fill: one pair that both targets share, and one for each."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence

import attrs

from crossfx.porting.syntax.terms import Term, call
from crossfx.porting.targets.base import Layer, Rules, Spelling


@attrs.frozen
class FunctionOrLayer:
    """A function, and the layer that stands for it with the same arguments, if there is one."""

    function: str
    layer: str
    x: Term
    args: Sequence[object] = ()
    keywords: Mapping[str, object] = attrs.Factory(dict)
    # What the function takes in place of the layer's own state.
    extra: Mapping[str, object] = attrs.Factory(dict)


@attrs.frozen
class RuleBook:
    """Its methods are decorators. A rule named ``torch_conv_layer`` is by default for ``conv``."""

    functions: Rules[Spelling] = attrs.Factory(Rules)
    layers: Rules[Layer] = attrs.Factory(Rules)

    def function(self, op: str = "") -> Callable[[_FunctionRule], _FunctionRule]:
        return lambda rule: self.functions.setdefault(op or _op_of(rule), rule)

    def layer(self, op: str = "") -> Callable[[_LayerRule], _LayerRule]:
        return lambda rule: self.layers.setdefault(op or _op_of(rule), rule)

    def both(self, rule: _DoubleRule, op: str = "") -> _DoubleRule:
        @self.function(op)
        @functools.wraps(rule)
        def as_function(*args: object, **attributes: object) -> Term | None:
            it = rule(*args, **attributes)
            return call(it.function, it.x, *it.args, **it.keywords, **it.extra) if it else None

        @self.layer(op)
        @functools.wraps(rule)
        def as_layer(*args: object, **attributes: object) -> Layer | None:
            it = rule(*args, **attributes)
            if it is None or not it.layer:
                return None
            return Layer(call(it.layer, *it.args, **it.keywords), (it.x,))

        return rule


_FunctionRule = Callable[..., Spelling | None]
_LayerRule = Callable[..., Layer | None]
_DoubleRule = Callable[..., FunctionOrLayer | None]

SHARED, TORCH, PADDLE = RuleBook(), RuleBook(), RuleBook()


def _op_of(rule: Callable[..., object]) -> str:
    return re.sub("^(torch|paddle)_|_(function|layer)$", "", rule.__name__)
