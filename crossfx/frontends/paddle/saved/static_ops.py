"""The ops that have no eager kernel of their own name and arguments, as eager calls.

Each takes the op's operands and attributes by name. An array of tensors is a Python list.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, _C_ops

from crossfx.errors import InputError
from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.trace.constants import is_known_at_any_size
from crossfx.ir import nest

Function = TypeVar("Function", bound=Callable[..., object])
Sizes: TypeAlias = Tensor | list[int]

STATIC_OPS: dict[str, Callable[..., object]] = {}


def _op(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        STATIC_OPS.update(dict.fromkeys(names, function))
        return function

    return register


@_op("linear")
def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, weight, bias)


@_op("biased_conv")
def _biased_conv(
    input: Tensor,
    filter: Tensor,
    bias: Tensor,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Tensor:
    conv = F.conv2d if len(strides) == 2 else F.conv3d
    padding = paddings if padding_algorithm == "EXPLICIT" else padding_algorithm
    return conv(
        input, filter, bias, strides, padding, dilations, groups, _layout(data_format, strides)
    )


@_op("biased_conv_transpose")
def _biased_conv_transpose(
    x: Tensor,
    filter: Tensor,
    bias: Tensor,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    output_size: Sizes,
    padding_algorithm: str,
    groups: int,
    dilations: list[int],
    data_format: str,
) -> Tensor:
    has_size = isinstance(output_size, Tensor) or bool(output_size)
    return (F.conv2d_transpose if len(strides) == 2 else F.conv3d_transpose)(
        *(x, filter, bias, strides),
        padding=paddings if padding_algorithm == "EXPLICIT" else padding_algorithm,
        output_padding=0 if has_size else output_padding or 0,
        dilation=dilations,
        groups=groups,
        output_size=output_size if has_size else None,
        data_format=_layout(data_format, strides),
    )


def _layout(data_format: str, strides: list[int]) -> str:
    """A file may say NCHW of three spatial axes, or AnyLayout."""
    spatial = "DHW"[-len(strides) :]
    return f"N{spatial}C" if data_format.endswith("C") else f"NC{spatial}"


@_op("write_back")
def _write_back(x: Tensor, output: Tensor) -> tuple[()]:
    paddle.assign(x, output)
    return ()


@_op("assert")
def _assert(cond: Tensor, **_message: object) -> tuple[()]:
    if not cond:
        raise InputError("an assertion in the saved program fails. Pass inputs that it accepts.")
    return ()


@_op("assign_out_", "share_data", "memcpy", "memcpy_d2h", "memcpy_h2d")
def _identity(x: Tensor, **_destination: object) -> Tensor:
    return x


@_op("print")
def _print(**arguments: object) -> object:
    return arguments["in"]


@_op("assign")
def _assign(x: Tensor | list[Tensor]) -> Tensor | list[Tensor]:
    """Nothing is written in place, so a copy is never needed."""
    return x


@_op("full_int_array")
def _full_int_array(value: list[int], dtype: paddle.dtype, place: object) -> Tensor:
    return _assign_value([len(value)], dtype, value)


@_op("assign_value")
def _assign_value(
    shape: list[int], dtype: paddle.dtype, values: list[int], **_destination: object
) -> Tensor:
    return paddle.to_tensor(np.reshape(values, shape), dtype_name(dtype))


@_op("full_", "full_with_tensor")
def _full(shape: Sizes, value: Tensor | float, dtype: paddle.dtype, **_place: object) -> Tensor:
    return _C_ops.full(as_sizes(shape), value, dtype, paddle.framework._current_expected_place())


@_op("slice")
def _slice(
    input: Tensor,
    axes: list[int],
    starts: Sizes,
    ends: Sizes,
    infer_flags: list[int],
    decrease_axis: list[int],
) -> Tensor:
    key = _key_with_data(input, axes, starts, ends, [1] * len(axes), decrease_axis)
    if key is not None:
        return input[key]
    return _C_ops.slice(input, axes, as_sizes(starts), as_sizes(ends), infer_flags, decrease_axis)


@_op("set_value_with_tensor")
def _set_value_with_tensor(
    x: Tensor,
    values: Tensor,
    starts: Sizes,
    ends: Sizes,
    steps: Sizes,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> Tensor:
    key = None if none_axes else _key_with_data(x, axes, starts, ends, steps, decrease_axes)
    if key is None:
        window = map(as_sizes, (starts, ends, steps))
        return _C_ops.set_value_with_tensor(x, values, *window, axes, decrease_axes, none_axes)
    # Unlike `slice`, this kernel takes the window -1:0 of the index -1 to be empty.
    for axis, end in zip(axes, as_sizes(ends), strict=True):
        if axis in decrease_axes and isinstance(end, Tensor):
            values = paddle.where(end == 0, x[key], values)
    result = x.clone()
    result[key] = values
    return result


@_op("set_value")
def _set_value(x: Tensor, shape: list[int], values: list[int], **window: list[int]) -> Tensor:
    return _set_value_with_tensor(x, _assign_value(shape, x.dtype, values), **window)


def _key_with_data(
    x: Tensor, axes: list[int], starts: Sizes, ends: Sizes, steps: Sizes, dropped: list[int]
) -> tuple[object, ...] | None:
    """The key behind a slice, if an index in it depends on data, as a loop's counter does.

    Static mode spells ``x[i]`` as ``x[i : i + 1]`` less that axis, whose length a trace cannot see.
    """
    if not dropped or all(map(is_known_at_any_size, nest.leaves(starts, Tensor))):
        return None
    key: list[object] = [slice(None)] * x.ndim
    for axis, *window in zip(axes, *map(as_sizes, (starts, ends, steps)), strict=True):
        key[axis] = window[0] if axis in dropped else slice(*window)
    return tuple(key)


def as_sizes(sizes: Sizes) -> Sizes:
    """Paddle 2 has no tensors without dimensions, and an eager list of sizes takes no others."""
    if not isinstance(sizes, list):
        return sizes
    return nest.map_leaves(lambda x: x.reshape([]) if x.ndim else x, sizes, Tensor)


def _arg_reduction(name: str) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: int, keepdims: bool, flatten: bool, dtype: paddle.dtype) -> Tensor:
        return getattr(_C_ops, name)(x, None if flatten else axis, keepdims, dtype)

    return reduce


STATIC_OPS.update({name: _arg_reduction(name) for name in ("argmax", "argmin")})


@_op("rnn")
def _rnn(
    x: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Tensor | None,
    dropout_state_in: Tensor,
    dropout_prob: float,
    is_test: bool,
    **layout: object,
) -> object:
    """The kernel keeps what its backward pass needs only in training mode."""
    return _C_ops.rnn(
        *(x, pre_state, weight_list, sequence_length, dropout_state_in),
        0.0 if is_test else dropout_prob,
        *(layout[name] for name in ("is_bidirec", "input_size", "hidden_size", "num_layers")),
        *(layout["mode"], layout["seed"], False),
    )


@_op("expand_as")
def _expand_as(x: Tensor, y: Tensor | None, target_shape: list[int]) -> Tensor:
    return _C_ops.expand(x, target_shape) if y is None else _C_ops.expand_as(x, y)


@_op("matmul_with_flatten")
def _matmul_with_flatten(x: Tensor, y: Tensor, x_num_col_dims: int, y_num_col_dims: int) -> Tensor:
    """Paddle 1's `mul`, behind its `fc`."""
    matrix = y.reshape([math.prod(y.shape[:y_num_col_dims]), -1])
    product = paddle.matmul(x.flatten(x_num_col_dims), matrix)
    return product.reshape([*[0] * x_num_col_dims, *y.shape[y_num_col_dims:]])


@_op("legacy_matmul")
def _legacy_matmul(
    x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool, alpha: float
) -> Tensor:
    product = paddle.matmul(x, y, transpose_x, transpose_y)
    return product if alpha == 1 else product * alpha


@_op("create_array", "create_array_like")
def _create_array(**_kind: object) -> list[Tensor]:
    return []


@_op("array_length")
def _array_length(x: list[Tensor]) -> Tensor:
    return paddle.full([1], len(x), "int64")


@_op("array_read")
def _array_read(array: list[Tensor], i: Tensor) -> Tensor:
    return array[int(i)]


@_op("array_write_")
def _array_write(array: list[Tensor], x: Tensor, i: Tensor) -> list[Tensor]:
    index = int(i)
    if index > len(array):
        raise IndexError(f"a write at {index} would leave a gap in an array of {len(array)}")
    return [*array[:index], x, *array[index + 1 :]]


@_op("slice_array")
def _slice_array(input: list[Tensor], starts: Tensor, ends: Tensor) -> list[Tensor]:
    return input[int(starts) : int(ends)]


@_op("slice_array_dense")
def _slice_array_dense(input: list[Tensor], starts: Tensor) -> Tensor:
    return input[int(starts)]


@_op("array_to_tensor")
def _array_to_tensor(x: list[Tensor], axis: int, use_stack: bool) -> Tensor:
    return paddle.stack(x, axis) if use_stack else paddle.concat(x, axis)
