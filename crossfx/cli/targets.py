"""Finds or builds the model that a command-line argument names."""

from __future__ import annotations

import argparse
import ast
import functools
import inspect
import os
import re
from collections.abc import Callable

from crossfx.api.loading import load, open_model
from crossfx.cli.importing import import_object, running_user_code
from crossfx.errors import InputError
from crossfx.storage.checkpoints import SUFFIXES, load_checkpoint

TARGET_HELP = (
    "package.module:name or file.py:name, a model or a function or class that builds one "
    "(which is then put in eval mode); or a saved graph, an exported library, a Paddle inference "
    "model or its folder, or a .pt2 file"
)
_WORDS = {"true": True, "false": False, "null": None, "none": None}


def add_target_arguments(parser: argparse.ArgumentParser, side: str = "") -> None:
    """`side` is "left" or "right" for a command with two targets."""
    prefix, target = (f"--{side}-", side.upper()) if side else ("--", "TARGET")
    parser.add_argument(
        f"{prefix}arg",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=f"an argument of what builds {target}: a Python literal, or else text",
    )
    parser.add_argument(
        f"{prefix}checkpoint",
        metavar="FILE",
        help=f"weights to load into {target}: .pth, .pt, .pdparams or .safetensors",
    )


def load_target(text: str, arg_texts: list[str], checkpoint: str | None, side: str = "") -> object:
    """A model, a `Traced` or a `Compiled`."""
    prefix = f"--{side}-" if side else "--"
    keywords = dict(_parse_keyword(arg, f"{prefix}arg") for arg in arg_texts)
    is_file = ":" not in text or os.path.exists(text)
    model = _load_file(text, prefix) if is_file else import_object(text)
    if callable(model) and _is_factory(model, bool(keywords or checkpoint)):
        model = _build(text, model, keywords, f"{prefix}arg")
    elif keywords:
        raise InputError(
            f"{text} is a model already, so {prefix}arg has nothing to go to. "
            "Name the class or function that builds it."
        )
    if checkpoint and is_file:
        raise InputError(f"{text} holds its own weights. Leave out {prefix}checkpoint.")
    if checkpoint:
        load_checkpoint(model, os.path.expanduser(checkpoint))
    return model


def _load_file(text: str, prefix: str) -> object:
    text = os.path.expanduser(text)
    if (saved := open_model(text)) is not None:
        return saved
    if text.lower().endswith(".py"):
        raise InputError(f"{text} names no model. Add its class or function, as in {text}:Net.")
    if not os.path.exists(text):
        raise InputError(f"there is no file {text}, and no colon in it. Give {TARGET_HELP}.")
    if text.lower().endswith(SUFFIXES):
        raise InputError(
            f"{text} is a checkpoint, which holds weights and no model. Name the code that builds "
            f"the model: model.py:build {prefix}checkpoint {text}."
        )
    return load(text)


def _parse_keyword(text: str, flag: str) -> tuple[str, object]:
    match = re.fullmatch(r"\s*([^\W\d]\w*)\s*=(.*)", text, re.DOTALL)
    if not match:
        raise InputError(f"{flag} {text} is malformed. Write it as num_classes=10.")
    name, value = match[1], match[2].strip()
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError):
        if value.startswith(("[", "(", "{")) or re.search(r",\s*\w+=", value):
            raise InputError(
                f"{flag} {text} is not one Python literal. Quote the strings inside it, and give "
                f"each argument a {flag} of its own."
            ) from None
        return name, _WORDS.get(value.lower(), value)


def _is_factory(found: Callable[..., object], is_to_be_built: bool) -> bool:
    """A function that needs arguments is itself the model, unless the options say otherwise."""
    is_class_method = inspect.ismethod(found) and isinstance(found.__self__, type)
    if not (inspect.isfunction(found) or isinstance(found, functools.partial) or is_class_method):
        return isinstance(found, type)
    try:
        inspect.signature(found).bind()
    except TypeError:
        return is_to_be_built
    return True


def _build(
    text: str, factory: Callable[..., object], keywords: dict[str, object], flag: str
) -> object:
    remedy = f"Give its arguments with {flag} NAME=VALUE, or name a function that builds it."
    with running_user_code(f"calling {text}({', '.join(keywords)})", remedy):
        model = factory(**keywords)
    if hasattr(model, "training") and hasattr(model, "eval"):
        model.eval()
    return model
