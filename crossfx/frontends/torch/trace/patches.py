"""The places where Torch offers no hook to see a call. Other threads are not affected."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.function import FunctionMeta

from crossfx.frontends.common.builtins import TracedKinds
from crossfx.frontends.common.patching import Patch, Router
from crossfx.frontends.common.randomness import ignore
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.fake.numbers import SYM_TYPES
from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.frontends.torch.trace import regions
from crossfx.frontends.torch.trace.sizes import TracedNumber
from crossfx.ir.nest import Arguments, Function
from crossfx.ir.proxy import Proxy

if TYPE_CHECKING:
    from crossfx.frontends.torch.trace.session import Session

ROUTER: Router[Session] = Router("crossfx_torch_session")
current, handled_by = ROUTER.current, ROUTER.handled_by

# It has no kernel. Only fake tensors reach it, and for those it has a rule.
torch.library.define(
    "crossfx::batched_nms",
    "(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor",
)


def _call_layer(
    session: Session, original: Function, layer: object, /, *args: object, **kwargs: object
) -> Any:
    return session.call_layer(layer, args, kwargs)


def _function_attribute(session: Session, original: Function, cls: type, name: str) -> Any:
    """``apply`` is often bound early, but it looks `forward` up on every call."""
    found = original(cls, name)
    return functools.partial(session.apply_function, cls, found) if name == "forward" else found


def _cond(
    session: Session, original: Function, pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()
) -> Any:
    return session.cond(pred, lambda: true_fn(*operands), lambda: false_fn(*operands))


def _higher_order(
    session: Session, original: Function, function: Function, args: Arguments, kwargs: Any = None
) -> Any:
    """Reached by a ``cond`` that was imported by name, and by Torch's loops."""
    if function.__name__ == "_cond_op_wrapper":
        return _cond(session, original, *args)
    name = function.__name__.strip("_").removesuffix("_op_wrapper").removeprefix("run_flattened_")
    return session.call_loop(name, args)


def _enter(session: Session, original: Function, context: object) -> Any:
    session.enter_region(context)
    with internals.DisableTorchFunction():
        return original(context)


def _exit(session: Session, original: Function, context: object, *exception: object) -> Any:
    session.exit_region(context)
    with internals.DisableTorchFunction():
        return original(context, *exception)


def _check_all(
    session: Session, original: Function, error: type, truth: Any, message: object = None
) -> None:
    text = message() if callable(message) else message
    internals.assert_async(truth.all(), str(text or "a check in the model failed"))


def _is_causal(
    session: Session,
    original: Function,
    mask: object,
    is_causal: object = None,
    size: object = None,
) -> bool:
    """Torch looks at a mask's data only to find a faster way to the same result."""
    return is_causal is True


def _check_recurrent(
    session: Session, original: Function, layer: Any, input: Any, hidden: object, batch_sizes: Any
) -> None:
    """For a packed sequence Torch reads the batch size from data. The rule checks the state."""
    if batch_sizes is None:
        original(layer, input, hidden, None)
    else:
        layer.check_input(input, batch_sizes)


def _seed(session: Session, original: Function, function: Function, seed: int) -> torch.Generator:
    """A trace draws nothing, and must not rewind the generator under other threads."""
    session.record_effect(function, (seed,))
    return torch.default_generator


def _is_exporting(session: Session, original: Function) -> bool:
    """Libraries take no shortcuts for particular sizes in an export."""
    return session.is_symbolic or original()


_ROUTES: list[tuple[object, str, Callable[..., object]]] = [
    (torch.nn.Module, "__call__", _call_layer),
    (torch, "cond", _cond),
    (internals.higher_order_utils, "_hop_compile_and_call", _higher_order),
    (torch, "_check_tensor_all_with", _check_all),
    (torch.nn.modules.transformer, "_detect_is_causal_mask", _is_causal),
    *((kind, "check_forward_args", _check_recurrent) for kind in (torch.nn.RNNBase, torch.nn.LSTM)),
    (torch.compiler, "is_compiling", _is_exporting),
    (torch.compiler, "is_exporting", _is_exporting),
    *((context, "__enter__", _enter) for context in regions.CONTEXTS),
    *((context, "__exit__", _exit) for context in regions.CONTEXTS),
]
_GET_ATTRIBUTE = ROUTER.routed(type.__getattribute__, _function_attribute)
PATCHES = [
    *(ROUTER.patch(*route) for route in _ROUTES),
    ROUTER.patch_code(inspect.unwrap(torch.manual_seed), _seed, torch.manual_seed),
    ROUTER.patch_code(torch.set_rng_state, ignore),
    Patch(FunctionMeta, "__getattribute__", lambda inherited: _GET_ATTRIBUTE),
]


def _number_of(value: object) -> object:
    if isinstance(value, Fake):
        return value.item()
    return value if isinstance(value, SYM_TYPES) else None


def _class_of(value: object) -> type | None:
    if isinstance(value, TracedNumber):
        return int if isinstance(value, int) else float
    is_traced = isinstance(value, Fake | Proxy) and isinstance(value, torch.Tensor)
    return torch.Tensor if is_traced else None


SHADOWS = TracedKinds(
    class_of=_class_of,
    is_tensor=lambda value: isinstance(value, Fake),
    number=SYM_TYPES,
    number_of=_number_of,
    functions={name: getattr(torch, f"sym_{name}") for name in ("float", "sqrt", "max", "min")},
).shadows()


def vision_patches() -> list[Patch]:
    """None, unless the user has imported torchvision."""
    function = getattr(sys.modules.get("torchvision.ops.boxes"), "batched_nms", None)
    return [ROUTER.patch_code(function, _batched_nms, function)] if function else []


def _batched_nms(
    session: Session, original: Function, function: Function, /, *args: object, **kwargs: object
) -> object:
    if getattr(session, "is_recording", False):
        return session.call(function, args, kwargs)  # That adds a node, and comes here again.
    if session.factory.constant_value((args, kwargs)) is not None:
        return original(*args, **kwargs)
    return torch.ops.crossfx.batched_nms(*args, **kwargs)
