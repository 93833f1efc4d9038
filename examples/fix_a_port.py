"""A Paddle port of a Torch block has three faults. One comparison names them all; then they go."""

import numpy as np
import paddle
import torch

import crossfx


class Original(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(8, 8, 3, padding=1)
        self.norm = torch.nn.BatchNorm2d(8, eps=1e-3)
        self.pool = torch.nn.AvgPool2d(3, stride=2, padding=1)
        self.head = torch.nn.Linear(8, 4)

    def forward(self, x):
        x = x + torch.relu(self.norm(self.conv(x)))
        return self.head(self.pool(x).mean((2, 3)))


class Port(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = paddle.nn.Linear(8, 4)
        self.body = paddle.nn.Sequential(paddle.nn.Conv2D(8, 8, 3, padding=1), self.make_norm())
        self.pool = paddle.nn.AvgPool2D(3, stride=2, padding=1)

    def make_norm(self):
        return paddle.nn.BatchNorm2D(8)

    def forward(self, x):
        x = paddle.nn.functional.relu(self.body(x))
        return self.fc(self.pool(x).mean([2, 3]))


class MendedPort(Port):
    def __init__(self):
        super().__init__()
        self.pool = paddle.nn.AvgPool2D(3, stride=2, padding=1, exclusive=False)

    def make_norm(self):
        return paddle.nn.BatchNorm2D(8, epsilon=1e-3)

    def forward(self, x):
        x = x + paddle.nn.functional.relu(self.body(x))
        return self.fc(self.pool(x).mean([2, 3]))


x, fresh = np.random.default_rng(0).standard_normal((2, 2, 8, 9, 9), np.float32)
original, port, mended = Original(), Port(), MendedPort()
for model in (original, port, mended):
    model.eval()

print("1. Compare the code, as if the weights had been copied.\n")
report = crossfx.compare(original, port, x, weights="copy")
print(report)

print("\n2. Mend what the findings name, and compare again, gradients too.\n")
print(crossfx.compare(original, mended, x, weights="copy", gradients=True))

print("\n3. Move the weights for good, and check on other inputs.\n")
crossfx.transfer_weights(original, mended, x)
final = crossfx.compare(original, mended, fresh)
final.raise_if_different()
print(final)
