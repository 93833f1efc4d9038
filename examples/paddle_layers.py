"""Trace a Paddle layer with no inputs, as torch.fx would a Torch module, and print it."""

import paddle
from paddle import nn

import crossfx


class ThreeLinears(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(784, 10)
        self.fc2 = nn.Linear(10, 10)
        self.fc3 = nn.Linear(10, 10)

    def forward(self, x):
        x = self.fc3(self.fc2(self.fc1(x)))
        y = paddle.add(x=x, y=x)
        return nn.functional.relu(x=y)


crossfx.trace(ThreeLinears()).graph.print_tabular()
