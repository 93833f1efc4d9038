"""Generates text with distilgpt2 from one compiled library, which serves the prompt and each step.

The cache of keys and values is an input and an output. Its length is a named size, and starts at 0.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import crossfx

NAME, NEW_TOKENS = "distilbert/distilgpt2", 20
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME).eval()
config = model.config


class Step(torch.nn.Module):
    """From new tokens and a (keys, values) pair for each layer, to logits and the longer pairs."""

    def __init__(self):
        super().__init__()
        self.model = model

    def forward(self, ids, past):
        result = self.model(ids, cache=DynamicCache(past), logits_to_keep=1)
        cache = [(layer.keys, layer.values) for layer in result.cache.layers]
        return result.logits[:, -1], cache


def cache_of(length):
    shape = (1, config.n_head, length, config.n_embd // config.n_head)
    return [(np.zeros(shape, np.float32),) * 2] * config.n_layer


example = np.zeros((1, 3), np.int64), cache_of(5)
traced = crossfx.trace(Step().eval(), example, dynamic={"ids": {1: "new"}, "past": {2: "seen"}})
with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, "distilgpt2.so")
    crossfx.compile(traced).export(library)
    print(f"one library of {library.stat().st_size / 1e6:.0f} MB")
    step = crossfx.load(library)


def generate(prompt):
    ids, cache, tokens = prompt, cache_of(0), []
    while len(tokens) < NEW_TOKENS and config.eos_token_id not in tokens:
        logits, cache = step(ids, cache)
        ids = logits.argmax(-1, keepdims=True)
        tokens.append(ids.item())
    return tokens


for text in ("The best way to learn a language is", "Once"):
    prompt = tokenizer(text, return_tensors="pt")
    tokens = generate(prompt.input_ids.numpy())
    expected = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    assert tokens == expected[0, prompt.input_ids.shape[1] :].tolist()
    print(f"same {len(tokens)} tokens as generate(): {text + tokenizer.decode(tokens)!r}")
