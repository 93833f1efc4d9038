"""Every private function and class of Torch's that crossfx imports. Check them at each release.

`trace/patches.py` lists the private attributes that a trace replaces.
"""

# ruff: noqa: F401
import torch
from torch import _assert_async as assert_async, _check as check, _check_index as check_index
from torch._C import (
    DisableTorchFunction,
    DispatchKey,
    TensorBase,
    _are_functorch_transforms_active as are_transforms_active,
    _AutoDispatchBelowADInplaceOrView as BelowAutograd,
    _DisableAutocast as DisableAutocast,
    _disabled_torch_function_impl as no_torch_function,
    _DisableTorchDispatch as DisableTorchDispatch,
    _is_alias_of as is_alias_of,
    _is_torch_function_mode_enabled as is_function_mode_on,
    _set_grad_enabled as set_grad_enabled,
    _SetExcludeDispatchKeyGuard as ExcludeDispatchKey,
)
from torch._C._functorch import is_functorch_wrapped_tensor as is_batched
from torch._decomp import decomposition_table
from torch._higher_order_ops import utils as higher_order_utils
from torch._ops import HigherOrderOperator, OperatorBase, OpOverload, OpOverloadPacket
from torch._prims_common import make_contiguous_strides_for, suggest_memory_format
from torch._refs import stft
from torch._subclasses import FakeTensor
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.autograd.grad_mode import _enter_inference_mode, _exit_inference_mode
from torch.export.pt2_archive._package import load_pt2
from torch.fx._pytree import tree_flatten_spec
from torch.nn.modules.batchnorm import _NormBase as NormBase
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes as without_modes

make_wrapper_subclass = torch.Tensor._make_wrapper_subclass
pad_packed_sequence = torch._pad_packed_sequence
enter_autocast, exit_autocast = _enter_autocast, _exit_autocast
# The calls by which a graph from Dynamo switches gradients on or off.
GRAD_MODE_CALLS = (set_grad_enabled, _enter_inference_mode, _exit_inference_mode)


def has_kernel(op: OpOverload, key: DispatchKey) -> bool:
    is_known = torch._C._dispatch_has_kernel(op.name())
    return is_known and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_fast_path_on() -> bool:
    """What the user has set, whatever a trace makes `get_fastpath_enabled` say."""
    return torch.backends.mha._is_fastpath_enabled


def suppresses_errors() -> bool:
    """Whether the user lets `torch.compile` fall back on eager."""
    return torch._dynamo.config.suppress_errors
