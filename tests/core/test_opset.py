import json
from pathlib import Path

import numpy as np
import pytest

from crossfx.errors import FileFormatError
from crossfx.ir import ops
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.op import OPS, composite
from crossfx.ir.specs import TensorSpec
from crossfx.storage import opset
from crossfx.storage.graph_codec import decode_graph, encode_graph

FIRST_OP_SET = Path(__file__).parents[1] / "data" / "opset-v1.txt"
X = np.array([-2.0, 3.0], "float32")


def document_of(function):
    with Builder() as builder:
        (x,) = builder.declare_inputs({"x": TensorSpec(X.shape)}, 1).values()
        return json.loads(json.dumps(encode_graph(builder.finish(function(x)))))


def test_every_call_of_the_first_op_set_still_binds():
    """Each line has an op, its number of operands and its attributes."""
    for name, operands, *attributes in map(str.split, FIRST_OP_SET.read_text().splitlines()):
        OPS[name].signature.bind(*[None] * int(operands), **dict.fromkeys(attributes))


def test_an_older_graph_is_upgraded_as_it_is_read(monkeypatch):
    def rename(document):
        for node in document["nodes"]:
            node["op"] = node["op"].replace("magnitude", "abs")

    old = json.loads(json.dumps(document_of(ops.abs)).replace('"op": "abs"', '"op": "magnitude"'))
    with pytest.raises(FileFormatError, match="magnitude"):
        decode_graph(old, {})
    monkeypatch.setattr(opset, "UPGRADES", [*opset.UPGRADES, rename])
    np.testing.assert_array_equal(reference.run(decode_graph(old, {}), [X])[0], [2, 3])


def test_a_newer_op_set_is_refused():
    with pytest.raises(FileFormatError, match=r"op set 99.*Upgrade"):
        decode_graph({**document_of(ops.abs), "opset": 99}, {})


def test_two_ops_cannot_share_a_name():
    def relu(x):
        return x

    with pytest.raises(ValueError, match="relu"):
        composite(relu)
