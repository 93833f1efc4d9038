"""Normalisation. The native ops also return statistics, of which only layer norm's are computed."""

from __future__ import annotations

from crossfx.frontends.torch.rules.activation import refuse_training
from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Shape

Results = tuple[Value | None, ...]


@rule("batch_norm", ignores=("momentum", "cudnn_enabled"))
def batch_norm(
    input_: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    eps: float,
) -> Value:
    if training:
        # A layer that keeps no statistics uses the batch's own in evaluation too.
        refuse_training(running_mean is not None or running_var is not None)
        running_mean, running_var = _statistics(input_, [0, *range(2, input_.ndim)], False)
    return ops.batch_norm(input_, running_mean, running_var, weight, bias, epsilon=eps)


@rule(
    "native_batch_norm",
    "_native_batch_norm_legit.no_stats",
    "_native_batch_norm_legit_no_training",
    ignores=("momentum",),
)
def native_batch_norm(
    input_: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
) -> Results:
    return batch_norm(input_, weight, bias, running_mean, running_var, training, eps), None, None


@rule("instance_norm", ignores=("momentum", "cudnn_enabled"))
def instance_norm(
    input_: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    eps: float,
) -> Value:
    if not use_input_stats:
        return ops.batch_norm(input_, running_mean, running_var, weight, bias, epsilon=eps)
    refuse_training(running_mean is not None or running_var is not None)
    return ops.instance_norm(input_, weight, bias, epsilon=eps)


@rule("layer_norm", ignores=("cudnn_enable",))
def layer_norm(
    input_: Value, normalized_shape: Shape, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    return ops.layer_norm(input_, weight, bias, axes=range(-len(normalized_shape), 0), epsilon=eps)


@rule("native_layer_norm")
def native_layer_norm(
    input_: Value, normalized_shape: Shape, weight: Value | None, bias: Value | None, eps: float
) -> Results:
    result = layer_norm(input_, normalized_shape, weight, bias, eps)
    if input_.dtype in dtypes.HALVES or 0 in normalized_shape:
        return result, None, None
    mean, variance = _statistics(input_, list(range(-len(normalized_shape), 0)), True)
    return result, mean, ops.rsqrt(variance + eps)


@rule("group_norm", ignores=("cudnn_enabled",))
def group_norm(
    input_: Value, num_groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    return ops.group_norm(input_, weight, bias, groups=num_groups, epsilon=eps)


@rule("native_group_norm", ignores=("N", "C", "HxW"))
def native_group_norm(
    input_: Value, weight: Value | None, bias: Value | None, group: int, eps: float
) -> Results:
    return group_norm(input_, group, weight, bias, eps), None, None


@rule("rms_norm")
def rms_norm(
    input_: Value, normalized_shape: Shape, weight: Value | None, eps: float | None
) -> Value:
    if eps is None:
        eps = float(dtypes.finfo(dtypes.widened(input_.dtype)).eps)
    return ops.rms_norm(input_, weight, axes=range(-len(normalized_shape), 0), epsilon=eps)


def _statistics(x: Value, axes: list[int], keepdims: bool) -> tuple[Value, Value]:
    x = ops.cast(x, dtype=dtypes.widened(x.dtype))
    return ops.mean(x, axes=axes, keepdims=keepdims), ops.variance(x, axes=axes, keepdims=keepdims)
