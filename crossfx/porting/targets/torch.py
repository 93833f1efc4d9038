"""PyTorch as a target."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from crossfx.ir import dtypes
from crossfx.ir.dims import Dim, Shape
from crossfx.porting.syntax.terms import (
    DEVICE,
    Literal,
    Optional,
    Statement,
    Term,
    Tree,
    Var,
    call,
    expr,
    term,
)
from crossfx.porting.targets import functions, networks
from crossfx.porting.targets.base import Layer, Rules, Spelling, Stored, Target
from crossfx.porting.targets.functions import Operand, as_index, dtype_among, operand
from crossfx.porting.targets.networks import Settings, Widths, epsilon_of, per_axis, stored

FUNCTIONS: Rules[Spelling] = Rules(functions.FUNCTIONS | networks.FUNCTIONS)
LAYERS: Rules[Layer] = Rules(networks.LAYERS)
function, layer, both = FUNCTIONS.rule, LAYERS.rule, networks.both_forms(FUNCTIONS, LAYERS)

_CASTS = {"float32": "float", "float64": "double", "int64": "long", "bool": "bool"}
_REDUCTIONS = {"multiply": "prod", "max": "amax", "min": "amin"}
_CHANNEL_DROPOUT = '''
def channel_dropout(x, rate, training):
    """Drops whole channels, whatever the number of axes."""
    return torch.feature_dropout(x, rate, training)
'''


class Torch(Target):
    name, title = "torch", "Torch"
    module, module_list, suffix = "nn.Module", "nn.ModuleList", "d"
    add_module = "add_module"
    axis_keyword, persistent_keyword, prelu_weight = "dim", "persistent", "weight"
    reserved = frozenset(
        [
            "add_module",
            "apply",
            "bfloat16",
            "buffers",
            "children",
            "compile",
            "cpu",
            "cuda",
            "double",
            "eval",
            "extra_repr",
            "float",
            "forward",
            "get_buffer",
            "get_parameter",
            "get_submodule",
            "half",
            "ipu",
            "load_state_dict",
            "modules",
            "mtia",
            "named_buffers",
            "named_children",
            "named_modules",
            "named_parameters",
            "parameters",
            "register_buffer",
            "register_module",
            "register_parameter",
            "requires_grad_",
            "state_dict",
            "to",
            "to_empty",
            "train",
            "training",
            "type",
            "xpu",
            "zero_grad",
            "_apply",
            "_buffers",
            "_modules",
            "_parameters",
            "_version",
        ]
    )
    imports = {  # noqa: RUF012
        "torch": "import torch",
        "F": "import torch.nn.functional as F",
        "load_file": "from safetensors.torch import load_file",
        "nn": "from torch import nn",
    }
    helpers = {"channel_dropout": _CHANNEL_DROPOUT}  # noqa: RUF012
    load_weights = "model.load_state_dict(load_file(path))"
    functions, layers = FUNCTIONS, LAYERS

    def dtype(self, name: str) -> Term:
        return expr(f"torch.{name}")

    def integers(self, values: Iterable[object], hint: str = "") -> Term:
        return term(tuple(values), hint)

    def cast(self, x: Term, dtype: str) -> Term:
        if dtype in _CASTS:
            return call(f"{{}}.{_CASTS[dtype]}", x)
        return call("{}.to", x, self.dtype(dtype))

    def create(self, function: str, *args: object, dtype: str, default: str = "float32") -> Term:
        # These take their sizes one by one.
        if function in ("zeros", "ones", "randn") and isinstance(args[0], Tree):
            args = args[0].children or args
        kind = Optional(self.dtype(dtype), self.dtype(default) if default else None)
        return call(f"torch.{function}", *args, dtype=kind, device=Optional(DEVICE, None))

    def has_bias(self, bias: Var | None) -> dict[str, object]:
        return {"bias": Optional(bias is not None, True)}

    def conv_transpose(self, rank: int) -> tuple[str, str]:
        return f"F.conv_transpose{rank}d", f"nn.ConvTranspose{rank}d"

    def tensor(self, values: object, dtype: str) -> Term:
        default = dtype if dtype in ("float32", "int64", "bool") else ""
        return self.create("tensor", values, dtype=dtype, default=default)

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


TORCH = Torch()


def _sizes(shape: Iterable[Dim]) -> list[Term]:
    return [term(size, "size") for size in shape] or [term(())]


@function()
def reshape(target: Target, x: Var, *, shape: Shape) -> Term:
    return call("{}.reshape", x, *_sizes(functions.free_sizes(shape)))


@function()
def broadcast_to(target: Target, x: Var, *, shape: Shape) -> Term:
    return call("{}.expand", x, *_sizes(functions.kept_sizes(x, shape)))


@function()
def tile(target: Target, x: Var, *, repeats: Shape) -> Term:
    return call("{}.repeat", x, *_sizes(repeats))


@function()
def transpose(target: Target, x: Var, *, permutation: Sequence[int]) -> Term:
    moved = [axis for axis, source in enumerate(permutation) if axis != source]
    if len(moved) > 2:
        return call("{}.permute", x, expr("*{}", Literal(list(permutation), "order")))
    if x.ndim == 2:
        return expr("{}.T", x)
    is_matrix = moved == [x.ndim - 2, x.ndim - 1] and x.ndim > 3
    return call("{}.transpose", x, *((-2, -1) if is_matrix else moved))


@function()
def concat(target: Target, pieces: Sequence[Var], *, axis: int) -> Term:
    return call("torch.cat", list(pieces), dim=Optional(target.axis(pieces[0], axis), 0))


@function()
def clip(target: Target, x: Var, *, low: Operand | None, high: Operand | None) -> Term:
    if (low, high) == (0, 6) and x.dtype in dtypes.FLOATS:
        return call("F.relu6", x)
    return call("{}.clamp", x, **functions.bounds(target, x, low, high))


@function()
def fmod(target: Target, x: Operand, y: Operand) -> Term:
    dtype = dtype_among(x, y)
    return call("torch.fmod", functions.as_tensor(target, x, dtype), operand(target, y, dtype))


@function()
def trunc_divide(target: Target, x: Operand, y: Operand) -> Term:
    dividend = functions.as_tensor(target, x, dtype_among(x, y))
    return call("torch.div", dividend, y, rounding_mode="trunc")


@function()
def sort(target: Target, x: Var, *, axis: int, descending: bool) -> Term:
    where = Optional(target.axis(x, axis), -1)
    return call("{}.sort", x, dim=where, descending=Optional(descending, False), stable=True)


def _last_axis_first(widths: Widths) -> Term:
    first = next((axis for axis, pair in enumerate(widths) if tuple(pair) != (0, 0)), -1)
    return term(tuple(width for pair in widths[first:][::-1] for width in pair), "pad")


@function()
def pad(target: Target, x: Var, *, widths: Widths, value: float) -> Term:
    fill = Optional(target.number(value, x.dtype), 0)
    return call("F.pad", x, _last_axis_first(widths), value=fill)


@function()
def pad_edges(target: Target, x: Var, *, widths: Widths, mode: str) -> Term | None:
    if not 3 <= x.ndim <= 5 or any(pair != (0, 0) for pair in widths[:2]):
        return None
    flat = tuple(width for pair in widths[2:][::-1] for width in pair)
    return call("F.pad", x, term(flat, "pad"), mode=mode)


@function()
def windows(target: Target, x: Var, *, axis: int, size: Dim, step: Dim, dilation: int) -> Term:
    reach = term((size - 1) * dilation + 1, "size")
    value = call("{}.unfold", x, axis, reach, term(step, "stride"))
    return value if dilation == 1 else expr("{}[..., ::{}]", value, dilation)


@function()
def gather(target: Target, x: Var, index: Var, *, axis: int, wrap: bool) -> Term:
    return call(
        "{}.gather", x, target.axis(x, axis), functions.wrapped(target, x, index, axis, wrap)
    )


@function()
def scatter(target: Target, x: Var, index: Var, updates: Var, *, combine: str) -> Term:
    rows = call("{}.clamp", index, 0, term(x.shape[0] - 1, "size"))
    if combine in _REDUCTIONS:
        return call("{}.index_reduce", x, 0, rows, updates, _REDUCTIONS[combine])
    return call("{}.index_add" if combine == "add" else "{}.index_copy", x, 0, rows, updates)


@function()
def scatter_elements(
    target: Target, x: Var, index: Var, updates: Var, *, axis: int, combine: str, wrap: bool
) -> Term:
    at = functions.wrapped(target, x, index, axis, wrap)
    values = updates if updates.shape == index.shape else call("{}.expand_as", updates, index)
    if combine in _REDUCTIONS:
        return call("{}.scatter_reduce", x, axis, at, values, _REDUCTIONS[combine])
    return call("{}.scatter_add" if combine == "add" else "{}.scatter", x, axis, at, values)


@both
def gelu(target: Target, x: Var, *, approximate: bool) -> Settings:
    how = Optional("tanh" if approximate else "none", "none")
    return Settings("F.gelu", "nn.GELU", x, keywords={"approximate": how})


@both
def silu(target: Target, x: Var) -> Settings:
    return Settings("F.silu", "nn.SiLU", x)


@both
def log_sigmoid(target: Target, x: Var) -> Settings:
    return Settings("F.logsigmoid", "nn.LogSigmoid", x)


@both
def hardsigmoid(target: Target, x: Var, *, slope: float, offset: float) -> Settings | None:
    is_plain = networks.is_plain_hardsigmoid(slope, offset)
    return Settings("F.hardsigmoid", "nn.Hardsigmoid", x) if is_plain else None


@both
def max_pool(
    target: Target,
    x: Var,
    *,
    kernel: Shape,
    strides: Shape,
    padding: Widths,
    dilations: Shape,
    ceil_mode: bool,
) -> Settings | None:
    found = networks.max_pool_settings(target, x, kernel, strides, padding, ceil_mode)
    if found is None or set(dilations) == {1}:
        return found
    return attrs.evolve(found, keywords={**found.keywords, "dilation": per_axis(dilations)})


@function()
def max_pool_indices(target: Target, x: Var, **geometry: Shape) -> Term | None:
    return networks.pool_indices(max_pool(target, x, **geometry), x, "return_indices")


@both
def avg_pool(
    target: Target,
    x: Var,
    *,
    kernel: Shape,
    strides: Shape,
    padding: Widths,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Settings | None:
    found = networks.pool_settings(target, "avg", x, kernel, strides, padding, ceil_mode)
    if found is None or divisor is not None:
        return None
    counts = count_include_pad or all(pair == (0, 0) for pair in padding)
    keywords = {**found.keywords, "count_include_pad": Optional(counts, True)}
    return attrs.evolve(found, keywords=keywords)


@both
def resize(
    target: Target,
    x: Var,
    *,
    size: Shape,
    mode: str,
    coordinates: str,
    ratios: Sequence[float | None] | None,
    antialias: bool,
) -> Settings | None:
    amount = networks.resize_amount(target, x, size, ratios)
    if amount is None or coordinates == ("align_corners" if mode == "nearest" else "asymmetric"):
        return None
    name = networks.interpolation(mode, len(size))
    name = "nearest-exact" if (mode, coordinates) == ("nearest", "half_pixel") else name
    keywords = amount | {
        "mode": Optional(name, "nearest"),
        "align_corners": Optional(coordinates == "align_corners", False),
    }
    if antialias:
        return Settings("F.interpolate", "", x, keywords=keywords | {"antialias": True})
    return Settings("F.interpolate", "nn.Upsample", x, keywords=keywords)


@function("linear")
def linear_function(
    target: Target, x: Var, weight: Var, bias: Var | None, *, input_first: bool
) -> Term:
    if not input_first:
        return call("F.linear", x, weight, *([bias] if bias else []))
    return expr("{} @ {} + {}", x, weight, bias) if bias else expr("{} @ {}", x, weight)


@layer("linear")
def linear_layer(
    target: Target, x: Var, weight: Var, bias: Var | None, *, input_first: bool
) -> Layer:
    sizes = networks.features(weight, input_first)
    weights = stored(weight=Stored(weight, transposed=input_first), bias=bias)
    return Layer(call("nn.Linear", *sizes, **target.has_bias(bias)), (x,), weights)


def _zeroed(rows: Term, index: Var, padding_idx: int | None) -> Term:
    return expr("{} * ({} != {}).unsqueeze(-1)", rows, index, term(padding_idx, "padding_idx"))


@function("embedding")
def embedding_function(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool
) -> Term:
    at = as_index(target, index)
    rows = call("F.embedding", at, table, padding_idx=Optional(padding_idx, None))
    return rows if not zeroes_padding else _zeroed(rows, index, padding_idx)


@layer("embedding")
def embedding_layer(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool | None
) -> Layer:
    sizes = term(table.shape[0], "num_embeddings"), term(table.shape[1], "embedding_dim")
    return Layer(
        call("nn.Embedding", *sizes, padding_idx=Optional(padding_idx, None)),
        (index if index.dtype == "int32" else as_index(target, index),),
        stored(weight=table),
        lambda rows: _zeroed(rows, index, padding_idx) if zeroes_padding else rows,
    )


@layer()
def batch_norm(
    target: Target,
    x: Var,
    mean: Var,
    variance: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    epsilon: float,
    axis: int,
    momentum: float | None,
) -> Layer | None:
    if x.ndim > 5 or (weight is None) != (bias is None):
        return None
    constructor = call(
        f"nn.BatchNorm{max(x.ndim - 2, 1)}d",
        term(mean.shape[0], "channels"),
        eps=epsilon_of(epsilon),
        momentum=Optional(0.1 if momentum is None else momentum, 0.1),
        affine=Optional(weight is not None, True),
    )
    weights = stored(weight=weight, bias=bias, running_mean=mean, running_var=variance)
    if axis == 1:
        return Layer(constructor, (x,), weights, is_required=True)
    moved = call("{}.movedim", x, axis, 1)
    return Layer(constructor, (moved,), weights, lambda y: call("{}.movedim", y, 1, axis), True)


@function("layer_norm")
def layer_norm_function(
    target: Target,
    x: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    axes: Sequence[int],
    epsilon: float,
) -> Term | None:
    shape = networks.trailing_shape(x, axes, weight, bias)
    if shape is None:
        return None
    affine = networks.affine(target, weight, bias, shape)
    return call("F.layer_norm", x, target.integers(shape, "dim"), **affine, eps=epsilon_of(epsilon))


@layer("layer_norm")
def layer_norm_layer(
    target: Target,
    x: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    axes: Sequence[int],
    epsilon: float,
) -> Layer | None:
    shape = networks.trailing_shape(x, axes, weight, bias)
    if shape is None or (bias and not weight):
        return None
    constructor = call(
        "nn.LayerNorm",
        networks.normalized_shape(shape),
        eps=epsilon_of(epsilon),
        elementwise_affine=Optional(weight is not None, True),
        bias=Optional(bias is not None or weight is None, True),
    )
    weight_and_bias = [part and Stored(part, shape=shape) for part in (weight, bias)]
    return Layer(constructor, (x,), stored(weight=weight_and_bias[0], bias=weight_and_bias[1]))


@function("rms_norm")
def rms_norm_function(
    target: Target, x: Var, weight: Var | None, *, axes: Sequence[int], epsilon: float
) -> Term | None:
    shape = networks.trailing_shape(x, axes, weight)
    if shape is None:
        return None
    affine = networks.affine(target, weight, None, shape)
    sizes = target.integers(shape, "dim")
    return call("F.rms_norm", x, sizes, weight=affine["weight"], eps=epsilon_of(epsilon, None))


@layer("rms_norm")
def rms_norm_layer(
    target: Target, x: Var, weight: Var | None, *, axes: Sequence[int], epsilon: float
) -> Layer | None:
    shape = networks.trailing_shape(x, axes, weight)
    if shape is None or weight is None:
        return None
    sizes = networks.normalized_shape(shape)
    constructor = call("nn.RMSNorm", sizes, eps=epsilon_of(epsilon, None))
    return Layer(constructor, (x,), stored(weight=Stored(weight, shape=shape)))


@function("group_norm")
def group_norm_function(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Term:
    affine = networks.affine(target, weight, bias, x.shape[1:2])
    return call("F.group_norm", x, term(groups, "num_groups"), **affine, eps=epsilon_of(epsilon))


@layer("group_norm")
def group_norm_layer(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Layer | None:
    if (weight is None) != (bias is None):
        return None
    sizes = term(groups, "num_groups"), term(x.shape[1], "channels")
    affine = Optional(weight is not None, True)
    constructor = call("nn.GroupNorm", *sizes, eps=epsilon_of(epsilon), affine=affine)
    return Layer(constructor, (x,), stored(weight=weight, bias=bias))


@function("instance_norm")
def instance_norm_function(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, epsilon: float
) -> Term:
    affine = networks.affine(target, weight, bias, x.shape[1:2])
    return call("F.instance_norm", x, **affine, eps=epsilon_of(epsilon))


@layer("instance_norm")
def instance_norm_layer(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, epsilon: float
) -> Layer | None:
    if (weight is None) != (bias is None) or not 3 <= x.ndim <= 5:
        return None
    constructor = call(
        f"nn.InstanceNorm{x.ndim - 2}d",
        term(x.shape[1], "channels"),
        eps=epsilon_of(epsilon),
        affine=Optional(weight is not None, False),
    )
    return Layer(constructor, (x,), stored(weight=weight, bias=bias))


@function()
def attention(
    target: Target,
    query: Var,
    key: Var,
    value: Var,
    mask: Var | None,
    *,
    scale: float,
    causal: bool,
    dropout: float,
) -> Term | None:
    if causal and mask is not None:
        return None
    is_grouped = query.ndim > 2 and key.ndim > 2 and key.shape[-3] not in (1, query.shape[-3])
    return call(
        "F.scaled_dot_product_attention",
        *(query, key, value),
        attn_mask=Optional(mask, None),
        dropout_p=networks.attention_dropout(dropout),
        is_causal=Optional(causal, False),
        scale=networks.attention_scale(query, scale),
        enable_gqa=Optional(is_grouped, False),
    )


@function()
def cross_entropy(
    target: Target,
    logits: Var,
    labels: Var,
    weight: Var | None,
    *,
    axis: int,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
    floor: float | None,
) -> Term:
    return call(
        "F.cross_entropy",
        logits if axis == min(logits.ndim - 1, 1) else call("{}.movedim", logits, axis, 1),
        as_index(target, labels),
        weight=Optional(weight, None),
        ignore_index=Optional(ignore_index, -100),
        reduction=Optional(reduction, "mean"),
        label_smoothing=Optional(float(label_smoothing), 0.0),
    )


@layer()
def recurrent(
    target: Target,
    x: Var,
    states: Sequence[Var],
    cells: Sequence[Sequence[Var | None]],
    *,
    kind: str,
    directions: int,
    batch_first: bool,
    dropout: float,
) -> Layer:
    found = networks.recurrence(x, states, cells, kind, directions)
    constructor = call(
        f"nn.{kind.upper()}" if kind in ("lstm", "gru") else "nn.RNN",
        *found.sizes,
        num_layers=Optional(len(cells) // directions, 1),
        **({"nonlinearity": "relu"} if kind == "relu" else {}),
        **target.has_bias(cells[0][2]),
        batch_first=Optional(batch_first, False),
        dropout=Optional(dropout, 0.0),
        bidirectional=Optional(directions == 2, False),
    )
    return Layer(constructor, found.inputs, found.weights, is_required=True, pattern=found.pattern)
