"""Fold each BatchNorm into the convolution ahead of it, and save that for Paddle Inference."""

import copy

import paddle
from paddle import nn

import crossfx


def fused(conv, norm):
    scale = norm.weight / paddle.sqrt(norm._variance + norm._epsilon)
    bias = 0 if conv.bias is None else conv.bias
    conv = copy.deepcopy(conv)
    conv.weight.set_value(conv.weight * scale.reshape([-1, 1, 1, 1]))
    conv.bias = conv.create_parameter(scale.shape)
    conv.bias.set_value((bias - norm._mean) * scale + norm.bias)
    return conv


def fuse(traced):
    def layer_of(node):
        return traced.get_submodule(node.target) if node.op == "call_module" else None

    for node in traced.graph.nodes:
        if isinstance(layer_of(node), nn.BatchNorm2D):
            (source,) = node.args
            if isinstance(layer_of(source), nn.Conv2D) and len(source.users) == 1:
                # Under a new path, since another node may call the same convolution.
                path = f"{source.name}_fused"
                traced.add_submodule(path, fused(layer_of(source), layer_of(node)))
                source.target = source.module_path = path
                node.replace_all_uses_with(source)
                traced.graph.erase_node(node)


model, images = paddle.vision.models.resnet18(), paddle.randn([2, 3, 64, 64])
model(images)  # In training mode, which gives the BatchNorms statistics.
model.eval()

traced = crossfx.trace(model, images)
before = len(traced.graph.nodes)
fuse(traced)
print(f"{before} nodes became {len(traced.graph.nodes)}:", *traced.code.splitlines()[:4], sep="\n")

paddle.jit.save(traced.module(), "fused/inference", [paddle.static.InputSpec([None, 3, 64, 64])])
expected, actual = model(images), paddle.jit.load("fused/inference")(images)
print(f"off by {float((actual - expected).abs().max() / expected.abs().max()):.0e}")
