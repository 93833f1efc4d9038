"""PyTorch as a target."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from crossfx.ir import dtypes
from crossfx.ir.dims import Dim
from crossfx.porting.syntax.terms import (
    DEVICE,
    Defaulted,
    Statement,
    Term,
    Tree,
    Var,
    call,
    expr,
    term,
)
from crossfx.porting.targets.base import Rules, Target
from crossfx.porting.targets.helpers import TORCH_HELPERS
from crossfx.porting.targets.rules.table import SHARED, TORCH

_CASTS = {"float32": "float", "float64": "double", "int64": "long", "bool": "bool"}
_MODULE_ATTRIBUTES = """
add_module apply bfloat16 buffers children compile cpu cuda double eval extra_repr float forward
get_buffer get_parameter get_submodule half ipu load_state_dict modules mtia named_buffers
named_children named_modules named_parameters parameters register_buffer register_module
register_parameter requires_grad_ state_dict to to_empty train training type xpu zero_grad _apply
_buffers _modules _parameters _version
"""


class TorchTarget(Target):
    name, title, suffix = "torch", "Torch", "d"
    reserved = frozenset(_MODULE_ATTRIBUTES.split())
    imports = {  # noqa: RUF012
        "torch": "import torch",
        "F": "import torch.nn.functional as F",
        "load_file": "from safetensors.torch import load_file",
        "nn": "from torch import nn",
    }
    helpers = TORCH_HELPERS
    load_weights = "model.load_state_dict(load_file(path))"
    functions = Rules(SHARED.functions | TORCH.functions)
    layers = Rules(SHARED.layers | TORCH.layers)

    def dtype(self, name: str) -> Term:
        return expr(f"torch.{name}")

    def integers(self, values: Iterable[object], hint: str = "") -> Term:
        return term(tuple(values), hint)

    def sizes(self, shape: Sequence[Dim]) -> Sequence[Term]:
        return [term(size, "size") for size in shape] or [term(())]

    def cast(self, x: Term, dtype: str) -> Term:
        if dtype in _CASTS:
            return call(f"{{}}.{_CASTS[dtype]}", x)
        return call("{}.to", x, self.dtype(dtype))

    def create(self, function: str, *args: object, dtype: str, default: str = "float32") -> Term:
        # These take their sizes one by one.
        if function in ("zeros", "ones", "randn") and isinstance(args[0], Tree):
            args = args[0].children or args
        kind = Defaulted(self.dtype(dtype), self.dtype(default) if default else None)
        return call(f"torch.{function}", *args, dtype=kind, device=Defaulted(DEVICE, None))

    def has_bias(self, bias: Var | None) -> dict[str, object]:
        return {"bias": Defaulted(bias is not None, True)}

    def affine(
        self, weight: Var | None, bias: Var | None, keyword: str = "affine", is_usual: bool = True
    ) -> dict[str, object] | None:
        if bias and not weight:
            return None
        has_bias = Defaulted(bias is not None or weight is None, True)
        return {keyword: Defaulted(weight is not None, is_usual), "bias": has_bias}

    def parameter(self, shape: Sequence[Dim], dtype: str, fill: int | None) -> Term:
        if dtype not in dtypes.FLOATS:
            return call("nn.Parameter", self.full(shape, 0, dtype), requires_grad=False)
        if fill is not None:
            return call("nn.Parameter", self.full(shape, fill, dtype))
        noise = self.create("randn", self.integers(shape, "size"), dtype=dtype)
        return call("nn.Parameter", expr("{} * 0.02", noise))

    def freeze(self, member: Term, is_module: bool) -> Statement:
        return Statement(call("{}.requires_grad_", member, False))

    def overwrite(self, tensor: Term, value: Term) -> Term:
        return call("{}.copy_", tensor, value)
