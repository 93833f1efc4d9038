"""Normalisation. The native ops also return statistics, of which only layer norm's are computed."""

from __future__ import annotations

import torch
from torch import Tensor

from crossfx.frontends.torch.rules.table import decomposition, rule, with_more_results
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Shape


@rule("batch_norm", ignores=("cudnn_enabled",))
def batch_norm(
    input_: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    momentum: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
) -> Value:
    """In training `_with_updates` has written to the running statistics, and left them out."""
    if input_.size == 0:
        return input_
    statistics = (None, None) if training else (running_mean, running_var)
    return ops.batch_norm(input_, *statistics, weight, bias, epsilon=eps, momentum=momentum)


_NATIVE = ("_native_batch_norm_legit.no_stats", "_native_batch_norm_legit_no_training")
rule("native_batch_norm", *_NATIVE)(with_more_results(batch_norm, 2))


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
    if use_input_stats:
        return ops.instance_norm(input_, weight, bias, epsilon=eps)
    return ops.batch_norm(input_, running_mean, running_var, weight, bias, epsilon=eps)


def _with_updates(name: str, first_axes: list[int]) -> None:
    """These ops write to the running statistics, though their schemas do not say so."""

    @decomposition(name)
    def apply(
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor | None,
        variance: Tensor | None,
        training: bool,
        momentum: float,
        *others: object,
    ) -> object:
        if not training or (mean is None and variance is None):
            return NotImplemented
        axes = [*first_axes, *range(2, x.ndim)]
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        statistics = wide.mean(axes, keepdim=True), wide.var(axes, keepdim=True)
        for running, found in zip((mean, variance), statistics, strict=True):
            if running is not None and x.numel() != 0:
                running.copy_(running * (1 - momentum) + found.mean(0).flatten() * momentum)
        return getattr(torch.ops.aten, name)(x, weight, bias, None, None, True, momentum, *others)


_with_updates("batch_norm", [0])
_with_updates("native_batch_norm", [0])
_with_updates("instance_norm", [])


@rule("layer_norm", ignores=("cudnn_enable",))
def layer_norm(
    input_: Value, normalized_shape: Shape, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    return ops.layer_norm(input_, weight, bias, axes=range(-len(normalized_shape), 0), epsilon=eps)


@rule("native_layer_norm")
def native_layer_norm(
    input_: Value, normalized_shape: Shape, weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value, Value | None, Value | None]:
    result = layer_norm(input_, normalized_shape, weight, bias, eps)
    if input_.dtype in dtypes.HALVES or 0 in normalized_shape:
        return result, None, None
    axes = range(-len(normalized_shape), 0)
    variance = ops.variance(input_, axes=axes, keepdims=True)
    return result, ops.mean(input_, axes=axes, keepdims=True), ops.rsqrt(variance + eps)


@rule("group_norm", ignores=("cudnn_enabled",))
def group_norm(
    input_: Value, num_groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    return ops.group_norm(input_, weight, bias, groups=num_groups, epsilon=eps)


rule("native_group_norm", ignores=("N", "C", "HxW"))(with_more_results(group_norm, 2))


@rule("rms_norm")
def rms_norm(
    input_: Value, normalized_shape: Shape, weight: Value | None, eps: float | None
) -> Value:
    if eps is None:
        eps = float(dtypes.finfo(dtypes.widened(input_.dtype)).eps)
    return ops.rms_norm(input_, weight, axes=range(-len(normalized_shape), 0), epsilon=eps)


@rule("embedding_renorm")
def embedding_renorm(self: Value, indices: Value, max_norm: float, norm_type: float) -> Value:
    """Shortens the rows that are looked up, as an embedding with `max_norm` first does."""
    named = ops.checked_index(ops.flatten(indices), size=self.shape[0], wrap=True)
    found = ops.take(self, named, axis=0)
    norms = ops.vector_norm(found, order=norm_type, axes=[1], keepdims=True)
    shortened = ops.where(norms > max_norm, found * (max_norm / (norms + 1e-7)), found)
    return ops.scatter(self, named, shortened)
