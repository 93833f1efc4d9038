"""PaddlePaddle as a target."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from crossfx.ir import dtypes
from crossfx.ir.dims import Dim
from crossfx.porting.syntax.terms import Defaulted, Statement, Term, Var, call, expr, term
from crossfx.porting.targets.base import Rules, Target
from crossfx.porting.targets.helpers import PADDLE_HELPERS
from crossfx.porting.targets.rules.operands import paddle_attr
from crossfx.porting.targets.rules.table import PADDLE, SHARED

_LOAD = """\
missing, unexpected = model.set_state_dict(load_file(path))
if missing or unexpected:
    raise KeyError(f"{path} lacks {missing}, and has {unexpected} too many")"""
_SYNONYMS = {
    "nn.Module": "nn.Layer", "nn.ModuleList": "nn.LayerList", "add_module": "add_sublayer",
    "dim": "axis", "eps": "epsilon", "persistent": "persistable", "tensor": "to_tensor",
    "cat": "concat", "repeat": "tile", "clamp": "clip", "return_indices": "return_mask",
    "nn.SiLU": "nn.Silu", "F.logsigmoid": "F.log_sigmoid", "nn.RNN": "nn.SimpleRNN",
    "nonlinearity": "activation", "modules": "sublayers",
    **{f"F.conv_transpose{rank}d": f"F.conv{rank}d_transpose" for rank in (1, 2, 3)},
    **{f"nn.ConvTranspose{rank}d": f"nn.Conv{rank}DTranspose" for rank in (1, 2, 3)},
}  # fmt: skip
_MODULE_ATTRIBUTES = """
add_module add_parameter add_sublayer apply astype backward bfloat16 buffers children
clear_gradients cpu create_parameter create_tensor cuda double eval extra_repr float float16 forward
full_name half load_dict load_state_dict modules named_buffers named_children named_parameters
named_sublayers parameters register_buffer requires_grad_ set_dict set_state_dict state_dict
sublayers to train training type xpu zero_grad _buffers _built _dtype _full_name _helper _parameters
_sub_layers
"""


class PaddleTarget(Target):
    name, title, suffix = "paddle", "Paddle", "D"
    synonyms = _SYNONYMS
    reserved = frozenset(_MODULE_ATTRIBUTES.split())
    imports = {  # noqa: RUF012
        "paddle": "import paddle",
        "F": "import paddle.nn.functional as F",
        "nn": "from paddle import nn",
        "load_file": "from safetensors.paddle import load_file",
    }
    helpers, load_weights = PADDLE_HELPERS, _LOAD
    functions = Rules(SHARED.functions | PADDLE.functions)
    layers = Rules(SHARED.layers | PADDLE.layers)

    def dtype(self, name: str) -> Term:
        return expr(repr(name))

    def integers(self, values: Iterable[object], hint: str = "") -> Term:
        return term(list(values), hint)

    def sizes(self, shape: Sequence[Dim]) -> Sequence[Term]:
        return [self.integers(shape, "size")]

    def cast(self, x: Term, dtype: str) -> Term:
        return call("{}.astype", x, self.dtype(dtype))

    def create(self, function: str, *args: object, dtype: str, default: str = "float32") -> Term:
        kind = Defaulted(self.dtype(dtype), self.dtype(default) if default else None)
        return call(f"paddle.{function}", *args, dtype=kind)

    def has_bias(self, bias: Var | None) -> dict[str, object]:
        return {"bias_attr": paddle_attr(bias)}

    def affine(
        self, weight: Var | None, bias: Var | None, keyword: str = "affine", is_usual: bool = True
    ) -> dict[str, object]:
        return {"weight_attr": paddle_attr(weight), **self.has_bias(bias)}

    def parameter(self, shape: Sequence[Dim], dtype: str, fill: int | None) -> Term:
        ones = call("nn.initializer.Constant", 1.0) if fill else None
        return call(
            "self.create_parameter",
            self.integers(shape, "size"),
            dtype=Defaulted(self.dtype(dtype), self.dtype("float32")),
            is_bias=Defaulted(fill == 0 or dtype not in dtypes.FLOATS, False),
            default_initializer=Defaulted(ones, None),
        )

    def freeze(self, member: Term, is_module: bool) -> Statement:
        if is_module:
            return Statement(call("freeze", member))
        return Statement(expr("{}.trainable = False", member))

    def overwrite(self, tensor: Term, value: Term) -> Term:
        return call("paddle.assign", value, tensor)
