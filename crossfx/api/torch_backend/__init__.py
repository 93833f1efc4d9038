"""A backend for inference: ``torch.compile(model, backend="crossfx")``."""

from crossfx.api.torch_backend.runner import backend

__all__ = ["backend"]
