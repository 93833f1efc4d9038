"""Show the canonical graphs of torchvision's and paddle.vision's resnet18 side by side."""

import difflib
import itertools

import paddle
import torchvision
from tabulate import tabulate

import crossfx


def calls(model):
    model.eval()
    graph = crossfx.trace(model, crossfx.TensorSpec((1, 3, 224, 224))).canonical
    return [node for node in graph.nodes if node.op == "call_function"]


def cells(node):
    return (node.module_path, str(node.target), str(node.spec)) if node else ("", "", "")


left, right = calls(torchvision.models.resnet18()), calls(paddle.vision.models.resnet18())
matcher = difflib.SequenceMatcher(None, *([cells(n)[1:] for n in side] for side in (left, right)))
rows = [
    (*cells(a), "=" if change == "equal" else "", *cells(b))
    for change, i, i_end, j, j_end in matcher.get_opcodes()
    for a, b in itertools.zip_longest(left[i:i_end], right[j:j_end])
]
print(tabulate(rows, headers=("Torch", "op", "result", "", "Paddle", "op", "result")))
