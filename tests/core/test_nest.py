import collections
import dataclasses
import logging
import types

import numpy as np
import pytest

from crossfx import CrossfxError
from crossfx.ir import nest

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Boxed:
    content: object
    label: str = "box"


def is_array(value):
    return isinstance(value, np.ndarray)


def test_containers_are_taken_apart_and_rebuilt():
    value = {"a": [Pair(np.ones(1), Boxed(np.ones(2)))], "b": collections.OrderedDict(c=np.ones(3))}
    sizes = nest.unpack(nest.map_leaves(len, nest.pack(value, is_array), np.ndarray))
    assert sizes == {"a": [Pair(1, Boxed(2))], "b": {"c": 3}}
    assert (type(sizes["a"][0]), type(sizes["b"])) == (Pair, collections.OrderedDict)


def test_an_object_without_tensors_is_a_constant():
    for constant in (Boxed(1), logging.getLogger("nest")):
        assert nest.pack([constant], is_array)[0] is constant


def test_a_container_that_holds_itself_is_refused():
    loop = [np.ones(1)]
    loop.append(loop)
    with pytest.raises(CrossfxError, match="contains itself"):
        nest.pack(loop, is_array)


def test_a_web_of_constants_is_walked_once():
    web = types.SimpleNamespace()
    for _ in range(30):
        web = types.SimpleNamespace(left=web, right=web, again=web)
    packed = nest.pack([web, 1j], lambda leaf: isinstance(leaf, complex))
    assert packed[0] is web and nest.leaves(packed, complex) == [1j]
