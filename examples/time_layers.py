"""Time each node of a model as it runs eagerly. The same class serves a Paddle model."""

import time

import torch
import torchvision

import crossfx


class Timer(crossfx.Interpreter):
    def run_node(self, node):
        started = time.perf_counter()
        result = super().run_node(node)
        node.meta.setdefault("seconds", []).append(time.perf_counter() - started)
        return result


image = torch.randn(1, 3, 112, 112)
traced = crossfx.trace(torchvision.models.resnet18().eval(), image)
with torch.no_grad():
    for _ in range(3):
        Timer(traced).run(image)

for node in sorted(traced.graph.nodes, key=lambda node: -min(node.meta["seconds"]))[:5]:
    print(f"{min(node.meta['seconds']) * 1e3:6.2f} ms  {node.name:20} {node.spec}")
