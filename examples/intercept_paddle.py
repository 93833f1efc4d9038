"""Lower a Paddle layer to Relax: first traced through, then with a layer kept whole."""

import paddle
from paddle import nn
from tvm import relax

import crossfx


class Wrapper(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 5)
        self.note = "read from the live layer"

    def forward(self, x):
        return self.linear(x)


class Top(nn.Layer):
    def __init__(self):
        super().__init__()
        self.mod = Wrapper()

    def forward(self, x):
        return self.mod(x * 1.1)


def zeros_like_input(call):
    print("converting:", call.layer.note)
    return relax.op.zeros_like(call.args[0])


model, x = Top(), paddle.randn([128, 4])

traced = crossfx.trace(model, x)
traced.graph.print_tabular()
print(crossfx.to_relax(traced))

# The layer gives 128x5 and the converter 128x4. Only the output uses it, so that is a warning.
traced = crossfx.trace(model, x, intercept=[Wrapper])
traced.graph.print_tabular()
print(crossfx.to_relax(traced, converters={Wrapper: zeros_like_input}))
