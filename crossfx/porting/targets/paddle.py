"""PaddlePaddle as a target."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from crossfx.ir import dims, dtypes
from crossfx.ir.dims import Dim, Shape
from crossfx.porting.syntax.terms import Literal, Optional, Statement, Term, Var, call, expr, term
from crossfx.porting.targets import functions, networks
from crossfx.porting.targets.base import Layer, Rules, Spelling, Stored, Target
from crossfx.porting.targets.functions import Operand, as_index, as_tensor, dtype_among
from crossfx.porting.targets.networks import Settings, Widths, epsilon_of, stored
from crossfx.porting.targets.paddle_helpers import HELPERS

FUNCTIONS: Rules[Spelling] = Rules(functions.FUNCTIONS | networks.FUNCTIONS)
LAYERS: Rules[Layer] = Rules(networks.LAYERS)
function, layer, both = FUNCTIONS.rule, LAYERS.rule, networks.both_forms(FUNCTIONS, LAYERS)

_REDUCTIONS = {"replace": "assign", "add": "add", "multiply": "mul", "max": "amax", "min": "amin"}
_FORMATS = {3: "NCL", 4: "NCHW", 5: "NCDHW"}
_LOAD = """\
missing, unexpected = model.set_state_dict(load_file(path))
if missing or unexpected:
    raise KeyError(f"{path} lacks {missing}, and has {unexpected} too many")"""


class Paddle(Target):
    name, title = "paddle", "Paddle"
    module, module_list, suffix = "nn.Layer", "nn.LayerList", "D"
    add_module = "add_sublayer"
    axis_keyword, persistent_keyword, prelu_weight = "axis", "persistable", "_weight"
    reserved = frozenset(
        [
            "add_module",
            "add_parameter",
            "add_sublayer",
            "apply",
            "astype",
            "backward",
            "bfloat16",
            "buffers",
            "children",
            "clear_gradients",
            "cpu",
            "create_parameter",
            "create_tensor",
            "cuda",
            "double",
            "eval",
            "extra_repr",
            "float",
            "float16",
            "forward",
            "full_name",
            "half",
            "load_dict",
            "load_state_dict",
            "modules",
            "named_buffers",
            "named_children",
            "named_parameters",
            "named_sublayers",
            "parameters",
            "register_buffer",
            "requires_grad_",
            "set_dict",
            "set_state_dict",
            "state_dict",
            "sublayers",
            "to",
            "train",
            "training",
            "type",
            "xpu",
            "zero_grad",
            "_buffers",
            "_built",
            "_dtype",
            "_full_name",
            "_helper",
            "_parameters",
            "_sub_layers",
        ]
    )
    imports = {  # noqa: RUF012
        "paddle": "import paddle",
        "F": "import paddle.nn.functional as F",
        "nn": "from paddle import nn",
        "load_file": "from safetensors.paddle import load_file",
    }
    helpers, load_weights = HELPERS, _LOAD
    functions, layers = FUNCTIONS, LAYERS

    def dtype(self, name: str) -> Term:
        return expr(repr(name))

    def integers(self, values: Iterable[object], hint: str = "") -> Term:
        return term(list(values), hint)

    def cast(self, x: Term, dtype: str) -> Term:
        return call("{}.astype", x, self.dtype(dtype))

    def create(self, function: str, *args: object, dtype: str, default: str = "float32") -> Term:
        kind = Optional(self.dtype(dtype), self.dtype(default) if default else None)
        return call(f"paddle.{function}", *args, dtype=kind)

    def has_bias(self, bias: Var | None) -> dict[str, object]:
        return {"bias_attr": _present(bias)}

    def conv_transpose(self, rank: int) -> tuple[str, str]:
        return f"F.conv{rank}d_transpose", f"nn.Conv{rank}DTranspose"

    def tensor(self, values: object, dtype: str) -> Term:
        default = dtype if dtype in ("float32", "int64", "bool") else ""
        return self.create("to_tensor", values, dtype=dtype, default=default)

    def parameter(self, shape: Sequence[Dim], dtype: str, fill: int | None) -> Term:
        ones = call("nn.initializer.Constant", 1.0) if fill else None
        return call(
            "self.create_parameter",
            self.integers(shape, "size"),
            dtype=Optional(self.dtype(dtype), self.dtype("float32")),
            is_bias=Optional(fill == 0 or dtype not in dtypes.FLOATS, False),
            default_initializer=Optional(ones, None),
        )

    def freeze(self, member: Term, is_module: bool) -> Statement:
        if is_module:
            return Statement(call("freeze", member))
        return Statement(expr("{}.trainable = False", member))

    def overwrite(self, tensor: Term, value: Term) -> Term:
        return call("paddle.assign", value, tensor)


PADDLE = Paddle()


def _present(weight: Var | None) -> Optional:
    """The ``weight_attr`` or ``bias_attr`` of a layer."""
    return Optional(False if weight is None else None, None)


@function()
def reshape(target: Target, x: Var, *, shape: Shape) -> Term:
    return call("{}.reshape", x, target.integers(functions.free_sizes(shape), "size"))


@function()
def broadcast_to(target: Target, x: Var, *, shape: Shape) -> Term:
    return call("{}.expand", x, target.integers(functions.kept_sizes(x, shape), "size"))


@function()
def tile(target: Target, x: Var, *, repeats: Shape) -> Term:
    return call("{}.tile", x, target.integers(repeats, "size"))


@function()
def transpose(target: Target, x: Var, *, permutation: Sequence[int]) -> Term:
    return (
        expr("{}.T", x)
        if x.ndim == 2
        else call("{}.transpose", x, Literal(list(permutation), "order"))
    )


@function()
def concat(target: Target, pieces: Sequence[Var], *, axis: int) -> Term:
    return call("paddle.concat", list(pieces), axis=Optional(target.axis(pieces[0], axis), 0))


@function()
def clip(target: Target, x: Var, *, low: Operand | None, high: Operand | None) -> Term:
    if (low, high) == (0, 6) and x.dtype in dtypes.FLOATS:
        return call("F.relu6", x)
    return call("{}.clip", x, **functions.bounds(target, x, low, high))


@function()
def fmod(target: Target, x: Operand, y: Operand) -> Term:
    return call("fmod", *(as_tensor(target, z, dtype_among(x, y)) for z in (x, y)))


@function()
def trunc_divide(target: Target, x: Operand, y: Operand) -> Term:
    return call("trunc_divide", *(as_tensor(target, z, dtype_among(x, y)) for z in (x, y)))


@function()
def pad(target: Target, x: Var, *, widths: Widths, value: float) -> Term:
    flat = [width for pair in widths for width in pair]
    if x.ndim == 4 and flat[:4] == [0] * 4:
        flat = [*flat[6:], *flat[4:6]]
    source = target.cast(x, "int32") if x.dtype == "bool" else x
    fill = Optional(target.number(float(value), "float32"), 0)
    result = call("F.pad", source, term(flat, "pad"), value=fill)
    return target.cast(result, "bool") if x.dtype == "bool" else result


@function()
def pad_edges(target: Target, x: Var, *, widths: Widths, mode: str) -> Term | None:
    flat = [width for pair in widths[2:][::-1] for width in pair]
    is_plain = all(dims.bounds(width)[0] >= 0 for width in flat)
    if not 3 <= x.ndim <= 5 or not is_plain or any(pair != (0, 0) for pair in widths[:2]):
        return None
    return call("F.pad", x, term(flat, "pad"), mode=mode)


def _define_extreme(op: str) -> None:
    shared = functions.FUNCTIONS[op]

    @function(op)
    def spell(target: Target, x: Var, *, axes: Sequence[int], keepdims: bool) -> Spelling | None:
        if x.ndim <= 4 or len(axes) == 1 or x.dtype not in dtypes.FLOATS:
            return shared(target, x, axes=axes, keepdims=keepdims)
        # Over several axes of more than four, Paddle's gradient is wrong.
        value: Term = x
        for axis in reversed(axes):
            value = call(f"{{}}.a{op}", value, axis=axis, keepdim=Optional(keepdims, False))
        return value


_define_extreme("max")
_define_extreme("min")


@function()
def windows(target: Target, x: Var, *, axis: int, size: Dim, step: Dim, dilation: int) -> Term:
    settings = term(size, "size"), term(step, "stride")
    return call("sliding_windows", x, axis, *settings, dilation=Optional(dilation, 1))


@function()
def gather(target: Target, x: Var, index: Var, *, axis: int, wrap: bool) -> Term | None:
    if x.dtype == "bool":
        return None
    fits = all(a == axis or size == x.shape[a] for a, size in enumerate(index.shape))
    at, broadcast = as_index(target, index), Optional(fits, True)
    return call("{}.take_along_axis", x, at, target.axis(x, axis), broadcast=broadcast)


@function()
def scatter(target: Target, x: Var, index: Var, updates: Var, *, combine: str) -> Term:
    return call("scatter_rows", x, index, updates, reduce=Optional(_REDUCTIONS[combine], "assign"))


@function()
def scatter_elements(
    target: Target, x: Var, index: Var, updates: Var, *, axis: int, combine: str, wrap: bool
) -> Term | None:
    if x.dtype == "bool":
        return None
    values = (
        updates if updates.shape == index.shape else expr("{}.expand({}.shape)", updates, index)
    )
    reduce, at = Optional(_REDUCTIONS[combine], "assign"), as_index(target, index)
    return call("{}.put_along_axis", x, at, values, axis, reduce=reduce, broadcast=False)


@both
def gelu(target: Target, x: Var, *, approximate: bool) -> Settings:
    return Settings("F.gelu", "nn.GELU", x, keywords={"approximate": Optional(approximate, False)})


@both
def silu(target: Target, x: Var) -> Settings:
    return Settings("F.silu", "nn.Silu", x)


@both
def log_sigmoid(target: Target, x: Var) -> Settings:
    return Settings("F.log_sigmoid", "nn.LogSigmoid", x)


@both
def hardsigmoid(target: Target, x: Var, *, slope: float, offset: float) -> Settings:
    if networks.is_plain_hardsigmoid(slope, offset):
        return Settings("F.hardsigmoid", "nn.Hardsigmoid", x)
    return Settings("F.hardsigmoid", "", x, keywords={"slope": slope, "offset": offset})


def _keeps_an_idle_window(x: Var, kernel: Shape, strides: Shape, padding: Widths) -> bool:
    """In ceil_mode Paddle also keeps a last window that starts past the input. Torch does not."""
    axes = zip(x.shape[-len(kernel) :], kernel, strides, padding, strict=True)
    return not all(
        dims.Condition(
            dims.ceil_divide(size + before + after - window, step) * step, "<", size + before
        ).prove()
        for size, window, step, (before, after) in axes
    )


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
    if set(dilations) != {1} or (ceil_mode and _keeps_an_idle_window(x, kernel, strides, padding)):
        return None
    return networks.max_pool_settings(target, x, kernel, strides, padding, ceil_mode)


@function()
def max_pool_indices(target: Target, x: Var, **geometry: Shape) -> Term | None:
    indices = networks.pool_indices(max_pool(target, x, **geometry), x, "return_mask")
    return indices and target.cast(indices, "int64")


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
    if ceil_mode and _keeps_an_idle_window(x, kernel, strides, padding):
        return None
    exclusive = not count_include_pad or all(pair == (0, 0) for pair in padding)
    return attrs.evolve(found, keywords={**found.keywords, "exclusive": Optional(exclusive, True)})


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
    has_kernel = {
        "nearest": coordinates == "asymmetric" and x.ndim > 3,
        "linear": True,
        "cubic": coordinates != "asymmetric",
    }
    # Paddle reads an axis with a single output at its start, and not its middle.
    is_off_centre = coordinates == "half_pixel" and 1 in size
    if amount is None or antialias or is_off_centre or not has_kernel[mode]:
        return None
    keywords = amount | {
        "mode": Optional(networks.interpolation(mode, len(size)), "nearest"),
        "align_corners": Optional(coordinates == "align_corners", False),
        "align_mode": Optional(int((mode, coordinates) == ("linear", "asymmetric")), 0),
        "data_format": Optional("NCW" if x.ndim == 3 else None, None),
    }
    return Settings("F.interpolate", "nn.Upsample", x, keywords=keywords)


@function("linear")
def linear_function(
    target: Target, x: Var, weight: Var, bias: Var | None, *, input_first: bool
) -> Term:
    if input_first:
        return call("F.linear", x, weight, bias) if bias else expr("{} @ {}", x, weight)
    product = call("paddle.matmul", x, weight, transpose_y=True)
    return expr("{} + {}", product, bias) if bias else product


@layer("linear")
def linear_layer(
    target: Target, x: Var, weight: Var, bias: Var | None, *, input_first: bool
) -> Layer:
    sizes = networks.features(weight, input_first)
    weights = stored(weight=Stored(weight, transposed=not input_first), bias=bias)
    return Layer(call("nn.Linear", *sizes, **target.has_bias(bias)), (x,), weights)


def _embedding_index(target: Target, index: Var) -> Term:
    return index if index.dtype == "int32" else as_index(target, index)


@function("embedding")
def embedding_function(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool | None
) -> Term:
    at = _embedding_index(target, index)
    if padding_idx is not None and zeroes_padding is False:
        return call("with_fixed_padding", call("F.embedding", at, table), index, padding_idx)
    return call("F.embedding", at, table, padding_idx=Optional(padding_idx, None))


@layer("embedding")
def embedding_layer(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool | None
) -> Layer:
    sizes = term(table.shape[0], "num_embeddings"), term(table.shape[1], "embedding_dim")
    keeps_row = padding_idx is not None and zeroes_padding is False
    kind = "PaddedEmbedding" if keeps_row else "nn.Embedding"
    constructor = call(kind, *sizes, padding_idx=Optional(padding_idx, None))
    return Layer(constructor, (_embedding_index(target, index),), stored(weight=table))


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
    if x.ndim > 5 or axis not in (1, x.ndim - 1):
        return None
    constructor = call(
        f"nn.BatchNorm{max(x.ndim - 2, 1)}D",
        term(mean.shape[0], "channels"),
        # Paddle's momentum is the share that the running statistics keep.
        momentum=Optional(0.9 if momentum is None else round(1 - momentum, 7), 0.9),
        epsilon=epsilon_of(epsilon),
        weight_attr=_present(weight),
        bias_attr=_present(bias),
        data_format=Optional(None if axis == 1 else f"N{_FORMATS[x.ndim][2:]}C", None),
    )
    weights = stored(weight=weight, bias=bias, _mean=mean, _variance=variance)
    return Layer(constructor, (x,), weights, is_required=True)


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
    affine = networks.affine(target, weight, bias, (dims.product(shape),))
    sizes = networks.normalized_shape(shape)
    return call("F.layer_norm", x, sizes, **affine, epsilon=epsilon_of(epsilon))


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
    if shape is None:
        return None
    constructor = call(
        "nn.LayerNorm",
        networks.normalized_shape(shape),
        epsilon=epsilon_of(epsilon),
        weight_attr=_present(weight),
        bias_attr=_present(bias),
    )
    flat = [part and Stored(part, shape=(dims.product(shape),)) for part in (weight, bias)]
    return Layer(constructor, (x,), stored(weight=flat[0], bias=flat[1]))


@function("group_norm")
def group_norm_function(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Term:
    affine = networks.affine(target, weight, bias, x.shape[1:2])
    count = term(groups, "num_groups")
    return call("F.group_norm", x, count, epsilon=epsilon_of(epsilon), **affine)


@layer("group_norm")
def group_norm_layer(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Layer:
    constructor = call(
        "nn.GroupNorm",
        *(term(groups, "num_groups"), term(x.shape[1], "channels")),
        epsilon=epsilon_of(epsilon),
        weight_attr=_present(weight),
        bias_attr=_present(bias),
    )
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
        f"nn.InstanceNorm{x.ndim - 2}D",
        term(x.shape[1], "channels"),
        epsilon=epsilon_of(epsilon),
        weight_attr=_present(weight),
        bias_attr=_present(bias),
    )
    return Layer(constructor, (x,), stored(scale=weight, bias=bias))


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
    is_plain = {x.ndim for x in (query, key, value)} == {4} and query.shape[0] == key.shape[0]
    if not is_plain or (causal and (mask is not None or query.shape[2] != key.shape[2])):
        return None
    settings = {
        "scale": networks.attention_scale(query, scale),
        "dropout_p": networks.attention_dropout(dropout),
    }
    if mask is not None:
        return call("masked_attention", query, key, value, mask, **settings)
    return call("attention", query, key, value, **settings, is_causal=Optional(causal, False))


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
        f"nn.{kind.upper()}" if kind in ("lstm", "gru") else "nn.SimpleRNN",
        *found.sizes,
        num_layers=Optional(len(cells) // directions, 1),
        direction=Optional("bidirect" if directions == 2 else "forward", "forward"),
        time_major=Optional(not batch_first, False),
        dropout=Optional(dropout, 0.0),
        **({"activation": "relu"} if kind == "relu" else {}),
        bias_ih_attr=_present(cells[0][2]),
        bias_hh_attr=_present(cells[0][3]),
    )
    # A checkpoint has each weight twice: under the layer, and under its cell.
    weights = dict(found.weights)
    for name, weight in found.weights.items():
        stem, _, place = name.partition("_l")
        depth, _, reverse = place.partition("_")
        cell = "cell" if directions == 1 else "cell_bw" if reverse else "cell_fw"
        weights[f"{depth}.{cell}.{stem}"] = weight
    return Layer(constructor, found.inputs, weights, is_required=True, pattern=found.pattern)
