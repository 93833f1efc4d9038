"""Small architectures in both frameworks, with sites at which a fault can be planted.

Where the frameworks' users would spell something differently, so do these.
"""

import attrs
import numpy as np

from tests.support.kits import TORCH, normal


@attrs.frozen
class Fault:
    """`path` is the module at fault, and `word` is one that the finding must use."""

    path: str
    name: str
    kind: str
    word: str


class Plan:
    """Says which faults to plant, and collects all those that could be."""

    def __init__(self, *planted):
        self.planted, self.sites = planted, []

    def has(self, path, name, kind, word):
        self.sites.append(Fault(path, name, kind, word))
        return self.sites[-1] in self.planted

    def epsilon(self, path):
        return 1e-3 if self.has(path, "epsilon", "attribute", "epsilon") else 1e-5

    def detaches(self, path):
        return self.has(path, "detach", "gradient", "detach")


def resnet(kit, plan):
    class Block(kit.Module):
        def __init__(self, path, inputs, outputs, stride):
            super().__init__()
            mode = (
                "reflect"
                if plan.has(f"{path}.conv2", "reflect", "attribute", "padding")
                else "zeros"
            )
            gap = 2 if plan.has(f"{path}.conv1", "dilation", "attribute", "dilation") else 1
            self.conv1 = kit.conv(
                inputs, outputs, 3, False, stride=stride, padding=gap, dilation=gap
            )
            self.bn1 = kit.batch_norm(outputs, plan.epsilon(f"{path}.bn1"))
            self.conv2 = kit.conv(outputs, outputs, 3, False, padding=1, padding_mode=mode)
            self.bn2 = kit.batch_norm(outputs, plan.epsilon(f"{path}.bn2"))
            self.down = kit.conv(inputs, outputs, 1, stride=stride) if stride > 1 else None
            self.drops_skip = stride == 1 and plan.has(path, "residual", "structure", "add")
            self.drops_relu = plan.has(path, "relu", "structure", "relu")
            self.is_leaky = plan.has(path, "leaky", "structure", "leaky_relu")
            self.is_early = plan.has(path, "order", "structure", "relu")
            self.detaches = plan.detaches(path)

        def forward(self, x):
            y = self.conv1(x)
            if self.is_early:
                y = self.bn1(kit.F.relu(y))
            else:
                y = self.bn1(y) if self.drops_relu else kit.F.relu(self.bn1(y))
            y = self.bn2(self.conv2(y.detach() if self.detaches else y))
            if not self.drops_skip:
                y = y + (x if self.down is None else self.down(x))
            return kit.F.leaky_relu(y, 0.1) if self.is_leaky else kit.F.relu(y)

    class ResNet(kit.Module):
        def __init__(self):
            super().__init__()
            padding = 0 if plan.has("stem", "padding", "attribute", "padding") else 1
            self.stem = kit.conv(3, 8, 3, padding=padding)
            is_ceil = plan.has("pool", "ceil_mode", "attribute", "ceil_mode")
            self.pool = kit.max_pool(3, 2, 1, ceil_mode=is_ceil)
            sizes = [(8, 8, 1), (8, 16, 2), (16, 16, 1), (16, 16, 1)]
            self.blocks = kit.List([Block(f"blocks.{i}", *size) for i, size in enumerate(sizes)])
            self.head = kit.linear(16, 10, not plan.has("head", "bias", "weight", "bias"))

        def forward(self, x):
            x = self.pool(kit.F.relu(self.stem(x)))
            for block in self.blocks:
                x = block(x)
            if kit is TORCH:
                return self.head(kit.F.adaptive_avg_pool2d(x, 1).flatten(1))
            return self.head(x.mean([2, 3]))

    return ResNet(), normal(2, 3, 16, 16)


def mobilenet(kit, plan):
    class Gate(kit.Module):
        """Intercepted, and so a black box."""

        def __init__(self, path):
            super().__init__()
            self.sharpness = 1.5 if plan.has(path, "inside", "value", "different") else 1.0

        def forward(self, x):
            return kit.F.sigmoid(x * self.sharpness)

    class Block(kit.Module):
        def __init__(self, path):
            super().__init__()
            self.expand = kit.conv(
                8, 16, 1, not plan.has(f"{path}.expand", "bias", "weight", "bias")
            )
            self.depthwise = kit.conv(16, 16, 3, False, padding=1, groups=16)
            self.norm = kit.batch_norm(16, plan.epsilon(f"{path}.norm"))
            self.squeeze = kit.conv(16, 16, 1) if kit is TORCH else kit.linear(16, 16)
            self.gate = Gate(f"{path}.gate")
            self.project = kit.conv(16, 8, 1)
            counts = not plan.has(f"{path}.smooth", "exclusive", "attribute", "count_include_pad")
            self.smooth = kit.avg_pool(3, 1, 1, counts_padding=counts)
            self.is_silu = plan.has(path, "silu", "structure", "silu")
            self.scale = 0.25 if plan.has(path, "scale", "attribute", "0.25") else 0.5

        def forward(self, x):
            y = self.expand(x)
            if self.is_silu:
                y = kit.F.silu(y)
            else:
                y = kit.F.hardswish(y) if kit is TORCH else y * kit.F.relu6(y + 3) / 6
            y = kit.F.relu(self.norm(self.depthwise(y)))
            if kit is TORCH:
                y = y * self.gate(self.squeeze(y.mean((2, 3), keepdim=True)))
            else:
                y = y * self.gate(self.squeeze(y.mean([2, 3]))).reshape([-1, 16, 1, 1])
            return x + self.smooth(self.project(y)) * self.scale

    class MobileNet(kit.Module):
        intercept = (Gate,)

        def __init__(self):
            super().__init__()
            stride = 1 if plan.has("stem", "stride", "attribute", "stride") else 2
            self.stem = kit.conv(3, 8, 3, stride=stride, padding=1)
            self.blocks = kit.List([Block(f"blocks.{i}") for i in range(3)])
            self.dropout = kit.nn.Dropout(0.2)
            if kit is not TORCH and plan.has("dropout", "scales", "structure", "dropout"):
                self.dropout = kit.nn.Dropout(0.2, mode="downscale_in_infer")
            self.head = kit.linear(8, 10)

        def forward(self, x):
            x = self.stem(x)
            for block in self.blocks:
                x = block(x)
            return self.head(self.dropout(x.mean([2, 3])))

    return MobileNet(), normal(2, 3, 12, 12)


def unet(kit, plan):
    class Stage(kit.Module):
        def __init__(self, path, inputs, outputs):
            super().__init__()
            self.conv = kit.conv(inputs, outputs, 3, padding=1)
            groups = 4 if plan.has(f"{path}.norm", "groups", "attribute", "groups") else 2
            self.norm = kit.nn.GroupNorm(groups, outputs, plan.epsilon(f"{path}.norm"))
            self.slope = 0.01 if plan.has(path, "slope", "attribute", "slope") else 0.2
            self.squashes = plan.has(path, "tanh", "structure", "tanh")

        def forward(self, x):
            x = kit.F.leaky_relu(self.norm(self.conv(x)), self.slope)
            return kit.lib.tanh(x) if self.squashes else x

    class Up(kit.Module):
        def __init__(self, path, inputs, outputs):
            super().__init__()
            self.stage = Stage(f"{path}.stage", inputs + outputs, outputs)
            self.options = {"mode": "bilinear", "align_corners": False}
            if plan.has(path, "align_corners", "attribute", "align_corners"):
                self.options["align_corners"] = True
            if plan.has(path, "nearest", "attribute", "nearest"):
                self.options = {"mode": "nearest"}
            self.is_reversed = plan.has(path, "concat", "structure", "order")
            self.detaches = plan.detaches(path)

        def forward(self, x, skip):
            x = kit.F.interpolate(x, scale_factor=2, **self.options)
            skip = skip.detach() if self.detaches else skip
            return self.stage(kit.concat([skip, x] if self.is_reversed else [x, skip], 1))

    class UNet(kit.Module):
        def __init__(self):
            super().__init__()
            sizes = [(3, 4), (4, 8), (8, 12)]
            self.down = kit.List([Stage(f"down.{i}", *size) for i, size in enumerate(sizes)])
            self.up = kit.List([Up("up.0", 12, 8), Up("up.1", 8, 4)])
            self.head = kit.conv(4, 3, 1)
            self.axis = 3 if plan.has("", "axis", "attribute", "axis") else 1
            self.averages = plan.has("", "pool", "structure", "pool")

        def forward(self, x):
            first = self.down[0](x)
            second = self.down[1](kit.F.max_pool2d(first, 2))
            x = self.down[2]((kit.F.avg_pool2d if self.averages else kit.F.max_pool2d)(second, 2))
            return kit.F.softmax(self.head(self.up[1](self.up[0](x, second), first)), self.axis)

    return UNet(), normal(1, 3, 12, 12)


def encoder(kit, plan):
    """Torch's packs QKV and calls the fused attention. Paddle's spells all of it out."""

    class Attention(kit.Module):
        def __init__(self, path):
            super().__init__()
            self.heads = 2 if plan.has(path, "heads", "attribute", "heads") else 4
            self.scale = (16 / self.heads) ** -0.5
            if plan.has(path, "scale", "attribute", "scale"):
                self.scale = 0.25
            self.out = kit.linear(16, 16)
            self.forgets_transpose = plan.has(path, "merge", "structure", "transpose")
            if kit is TORCH:
                self.qkv = kit.linear(16, 48)
            else:
                self.axis = -2 if plan.has(path, "axis", "attribute", "axis") else -1
                self.v, self.k, self.q = (kit.linear(16, 16) for _ in range(3))

        def forward(self, x):
            batch, length, width = x.shape
            if kit is TORCH:
                q, k, v = (
                    self.qkv(x).reshape(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
                )
                y = kit.F.scaled_dot_product_attention(q, k, v, scale=self.scale)
            else:
                v, k, q = (
                    kit.permute(layer(x).reshape([batch, length, self.heads, -1]), 0, 2, 1, 3)
                    for layer in (self.v, self.k, self.q)
                )
                y = kit.F.softmax((q * self.scale) @ kit.permute(k, 0, 1, 3, 2), self.axis) @ v
            y = y if self.forgets_transpose else kit.permute(y, 0, 2, 1, 3)
            return self.out(y.reshape([batch, length, width]))

    class Layer(kit.Module):
        def __init__(self, path):
            super().__init__()
            self.norm1 = kit.nn.LayerNorm(16, plan.epsilon(f"{path}.norm1"))
            self.attention = Attention(f"{path}.attention")
            self.norm2 = kit.nn.LayerNorm(16, plan.epsilon(f"{path}.norm2"))
            self.up, self.down = kit.linear(16, 32), kit.linear(32, 16)
            self.is_approximate = plan.has(path, "tanh", "attribute", "approximate")
            self.is_silu = plan.has(path, "silu", "structure", "silu")
            self.drops_skip = plan.has(path, "residual", "structure", "add")
            self.skips_norm = plan.has(path, "rewired", "structure", "takes")
            self.detaches = plan.detaches(path)

        def forward(self, x):
            normed = self.norm1(x)
            x = (normed if self.skips_norm else x) + self.attention(normed)
            y = self.up(self.norm2(x))
            y = self.down(kit.F.silu(y) if self.is_silu else kit.gelu(y, self.is_approximate))
            return y if self.drops_skip else y + (x.detach() if self.detaches else x)

    class Encoder(kit.Module):
        def __init__(self):
            super().__init__()
            self.words = kit.nn.Embedding(30, 16)
            if kit is TORCH:
                self.positions = kit.parameter(normal(1, 12, 16))
            else:
                self.positions = kit.nn.Embedding(12, 16)
            self.layers = kit.List([Layer(f"layers.{i}") for i in range(3)])
            self.head = kit.linear(16, 5)

        def forward(self, ids):
            length = ids.shape[1]
            if kit is TORCH:
                x = self.words(ids) + self.positions[:, :length]
            else:
                x = self.words(ids) + self.positions(kit.lib.arange(length))
            for layer in self.layers:
                x = layer(x)
            return self.head(x)

    return Encoder(), np.random.default_rng(0).integers(30, size=(2, 7))


def decoder(kit, plan):
    """Rotary positions, a causal mask, RMS norms, a gated MLP (packed in Torch), a tied head."""

    class Norm(kit.Module):
        def __init__(self, path):
            super().__init__()
            self.weight, self.epsilon = kit.parameter(np.ones(16)), plan.epsilon(path)

        def forward(self, x):
            if kit is TORCH:
                return kit.F.rms_norm(x, [16], self.weight, self.epsilon)
            return self.weight * (x / kit.lib.sqrt((x * x).mean(-1, keepdim=True) + self.epsilon))

    class Attention(kit.Module):
        def __init__(self, path):
            super().__init__()
            self.q, self.k, self.v, self.o = (kit.linear(16, 16, False) for _ in range(4))
            self.base = 100.0 if plan.has(path, "base", "attribute", "constant") else 10000.0
            self.sees_all = plan.has(path, "mask", "structure", "")
            self.divisor = 4.0 if plan.has(path, "scale", "attribute", "scale") else 8**0.5

        def rotated(self, x):
            angles = np.outer(np.arange(x.shape[2]), self.base ** -(np.arange(4) / 4))
            cos, sin = (
                kit.tensor(np.tile(f(angles), 2).astype("float32")) for f in (np.cos, np.sin)
            )
            return x * cos + kit.concat([-x[..., 4:], x[..., :4]], -1) * sin

        def forward(self, x):
            batch, length, _ = x.shape
            q, k, v = (
                kit.permute(layer(x).reshape([batch, length, 2, 8]), 0, 2, 1, 3)
                for layer in (self.q, self.k, self.v)
            )
            scores = self.rotated(q) @ kit.permute(self.rotated(k), 0, 1, 3, 2) / self.divisor
            future = np.triu(np.ones((length, length), "float32"), 1)
            if not self.sees_all and kit is TORCH:
                scores = scores.masked_fill(kit.tensor(future > 0), -np.inf)
            elif not self.sees_all:
                scores = scores + kit.tensor(future * -1e9)
            y = kit.permute(kit.F.softmax(scores, -1) @ v, 0, 2, 1, 3)
            return self.o(y.reshape([batch, length, 16]))

    class Mlp(kit.Module):
        def __init__(self, path):
            super().__init__()
            if kit is TORCH:
                self.both = kit.linear(16, 48, False)
            else:
                self.up, self.gate = kit.linear(16, 24, False), kit.linear(16, 24, False)
            self.down = kit.linear(24, 16, False)
            self.is_gelu = plan.has(path, "gelu", "structure", "gelu")

        def forward(self, x):
            gate, up = self.both(x).chunk(2, -1) if kit is TORCH else (self.gate(x), self.up(x))
            return self.down((kit.gelu(gate) if self.is_gelu else kit.F.silu(gate)) * up)

    class Layer(kit.Module):
        def __init__(self, path):
            super().__init__()
            self.norm1, self.attention = Norm(f"{path}.norm1"), Attention(f"{path}.attention")
            self.norm2, self.mlp = Norm(f"{path}.norm2"), Mlp(f"{path}.mlp")
            self.drops_skip = plan.has(path, "residual", "structure", "add")

        def forward(self, x):
            y = self.attention(self.norm1(x))
            x = y if self.drops_skip else x + y
            return x + self.mlp(self.norm2(x))

    class Decoder(kit.Module):
        def __init__(self):
            super().__init__()
            self.words = kit.nn.Embedding(30, 16)
            self.layers = kit.List([Layer(f"layers.{i}") for i in range(2)])
            self.norm = Norm("norm")
            self.scales = plan.has("", "scaled", "structure", "4")

        def forward(self, ids):
            x = self.words(ids) * 4 if self.scales else self.words(ids)
            for layer in self.layers:
                x = layer(x)
            return self.norm(x) @ kit.permute(self.words.weight, 1, 0)

    return Decoder(), np.random.default_rng(0).integers(30, size=(2, 6))


def tagger(kit, plan):
    class Tagger(kit.Module):
        def __init__(self):
            super().__init__()
            self.mix = kit.linear(6, 8)
            is_batch_first = not plan.has("lstm", "time_first", "structure", "layout")
            self.lstm = kit.lstm(8, 8, 2, bidirectional=True, batch_first=is_batch_first)
            self.gru = kit.lstm(16, 8, cell="GRU")
            self.norm = kit.nn.LayerNorm(8, plan.epsilon("norm"))
            self.head = kit.linear(8, 8, not plan.has("head", "bias", "weight", "bias"))
            self.step = 0 if plan.has("", "first_step", "attribute", "start") else -1
            self.is_relu = plan.has("", "relu", "structure", "relu")
            self.is_plain = plan.has("", "softmax", "structure", "softmax")
            self.detaches = plan.detaches("")

        def forward(self, x):
            x = self.lstm((kit.F.relu if self.is_relu else kit.lib.tanh)(self.mix(x)))[0]
            x = self.gru(x.detach() if self.detaches else x)[0]
            x = self.head(self.norm(x[:, self.step]))
            return x if self.is_plain else kit.F.log_softmax(x, -1)

    return Tagger(), normal(3, 5, 6)


ARCHITECTURES = {f.__name__: f for f in (resnet, mobilenet, unet, encoder, decoder, tagger)}
