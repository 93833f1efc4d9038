"""Identifiers made from users' text, which may hold anything."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable


def identifier(text: str, fallback: str = "value") -> str:
    """A valid name that stays close to `text`, and that Python will not mangle."""
    text = unicodedata.normalize("NFKC", text)
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in text)
    name = re.sub(r"^__+", "_", name)
    if not name.strip("_"):
        return fallback
    if not name.isidentifier():
        return f"{fallback}_{name}"
    return f"{name}_" if keyword.iskeyword(name) else name


def is_identifier(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def camel_case(text: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in identifier(text, "layer").split("_"))


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Names:
    """The names in use in one namespace."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.taken = set(reserved)

    def claim(self, wanted: str, fallback: str = "value") -> str:
        name = stem = identifier(wanted, fallback)
        separator, count = "_" if stem[-1].isdigit() else "", 1
        while name in self.taken:
            count += 1
            name = f"{stem}{separator}{count}"
        self.taken.add(name)
        return name
