"""Print a Torch LeNet with shapes and kinds, edit it node by node, and print it as code."""

import torch
import torch.nn.functional as F
from torch import nn

import crossfx


class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.fc1 = nn.Linear(16 * 5 * 5, 120)
        self.fc2 = nn.Linear(120, 84)
        self.fc3 = nn.Linear(84, 10)
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        x = x.view(x.size()[0], -1)
        x = F.relu(self.fc2(F.relu(self.fc1(x))))
        return self.fc3(x) / self.temperature


image = torch.randn(1, 1, 32, 32)
traced = crossfx.trace(LeNet(), image)
graph = traced.graph
graph.print_tabular(["opcode", "name", "target", "shape", "kind", "params"])

for node in graph.nodes:
    if node.target is F.relu:
        with graph.inserting_after(node):
            gelu = graph.call_function(F.gelu, node.args[:1])
        node.replace_all_uses_with(gelu)
        graph.erase_node(node)
graph.lint()

print("\nWith GELU for ReLU:\n")
graph.print_tabular()
print(traced.code)
