"""Tokens a second from a pretrained language model with a cache, beside ONNX Runtime."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

import crossfx
from benchmarks import runners
from benchmarks.measuring import in_fresh_process
from benchmarks.tables import Options, Row, Table

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CONTEXTS = (32, 512)
_NEW_TOKENS = 16
_ROUNDS = 3

# From the new tokens and each layer's keys and values, to the last logits and the longer cache.
Step = Callable[..., Sequence[np.ndarray]]


def with_a_cache(options: Options) -> Iterator[Table]:
    """Generation by SmolLM2-135M, beside ONNX Runtime."""
    yield Table("Tokens a second. The ratio is of times", in_fresh_process(_rates, options))


class _Decoder(torch.nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32)

    def forward(self, tokens: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        import transformers

        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(tokens, past_key_values=cache, logits_to_keep=1).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    def after(self, context: int) -> tuple[torch.Tensor, ...]:
        """The inputs of a step that follows so many tokens."""
        prompt = torch.arange(context + 1)[None] * 37 % 5000 + 300
        with torch.no_grad():
            cache = self.model(prompt[:, :-1]).past_key_values
        return prompt[:, -1:], *(x for layer in cache.layers for x in (layer.keys, layer.values))


def _rates(options: Options) -> list[Row]:
    decoder, rows = _Decoder().eval(), []
    example = decoder.after(8)
    dynamic = {position: {2: "past"} for position in range(1, len(example))}
    with tempfile.TemporaryDirectory() as folder:
        library, onnx = Path(folder, "model.so"), Path(folder, "model.onnx")
        crossfx.compile(crossfx.trace(decoder, example, dynamic=dynamic), check=False).export(
            library
        )
        shapes = (None, ({2: torch.export.Dim.DYNAMIC},) * len(dynamic))
        torch.onnx.export(decoder, example, onnx, dynamic_shapes=shapes, verbose=False)
        for threads in options.threads:
            steps = {
                "crossfx": crossfx.load(library, threads=threads),
                "ONNX Runtime": runners.onnx_session(onnx, threads),
            }
            for context in _CONTEXTS:
                ours, peer = _best_seconds(decoder, steps, context)
                row: Row = {"context": context, "threads": threads}
                rates = dict(zip(steps, (_NEW_TOKENS / ours, _NEW_TOKENS / peer), strict=True))
                rows.append(row | rates | {"ratio": ours / peer})
    return rows


def _best_seconds(decoder: _Decoder, steps: dict[str, Step], context: int) -> list[float]:
    @torch.no_grad()
    def eager(*arrays: np.ndarray) -> list[np.ndarray]:
        return [result.numpy() for result in decoder(*map(torch.from_numpy, arrays))]

    start = [x.contiguous().numpy() for x in decoder.after(context)]
    expected, best = _generate(eager, start), dict.fromkeys(steps, np.inf)
    for _ in range(_ROUNDS):
        for name, step in steps.items():
            began = time.perf_counter()
            if _generate(step, start) != expected:
                raise RuntimeError(f"{name} generates other tokens than eager.")
            best[name] = min(best[name], time.perf_counter() - began)
    return list(best.values())


def _generate(step: Step, start: Sequence[np.ndarray]) -> list[int]:
    token, *cache = start
    tokens = []
    for _ in range(_NEW_TOKENS):
        logits, *cache = step(token, *cache)
        token = logits.argmax(-1)
        tokens.append(token.item())
    return tokens
