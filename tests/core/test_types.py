"""That the IR's annotations catch mistakes. Each planted line must be reported, and no other."""

import re
from pathlib import Path

from mypy import api

HEADER = """\
from crossfx.ir import nest, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.node import Node
def f(x: Value, node: Node) -> None:
    ops.relu(ops.reshape(x + 1, shape=node.tensor_spec.shape)).ndim
"""
MISTAKES = [
    "node.spec.shpae",
    "node.tensor_spec.shpae",
    "ops.reshape(x, shaep=(1,))",
    'ops.conv("x", 3, strides=[1], padding=[], dilations=[1])',
    'ops.softmax(x, axis="last")',
    "ops.exp(x).nonsense",
    "(x + 1).nonsense",
    "nest.leaves([x], Value)[0].nonsense",
]


def test_mypy_reports_misuse_of_the_ir(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    program = tmp_path / "planted.py"
    program.write_text(HEADER + "".join(f"    {line}\n" for line in MISTAKES))
    output, _, _ = api.run([str(program), "--follow-imports=silent"])
    lines = program.read_text().splitlines()
    reported = {lines[int(n) - 1].strip() for n in re.findall(r"py:(\d+): error", output)}
    assert reported == set(MISTAKES)
