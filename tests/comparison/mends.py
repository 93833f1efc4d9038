"""The edits that make equal those of `real_pairs` that differ as they were written."""

import paddle
import torch

from tests.comparison.real_pairs import encode


def _no_first_shortcut(original, port):
    port.blocks[0].shortcut = True
    del port.blocks[0].short


def _no_first_expansion(original, port):
    class Nothing(paddle.nn.Layer):
        def forward(self, x, if_act):
            return x

    port.conv2._first_block._expand_conv = Nothing()


def _plain_dropout(original, port):
    for layer in port.sublayers():
        if isinstance(layer, paddle.nn.Dropout):
            layer.mode = "upscale_in_train"


def _padded_stem(original, port):
    original.features[0].padding = (1, 1)


def _no_ceil_mode(original, port):
    for layer in original.features:
        layer.ceil_mode = False


def _no_head_bias(original, port):
    original.conv_head.bias = None


def _one_epsilon(original, port):
    ours = [x for x in original.modules() if isinstance(x, torch.nn.LayerNorm)]
    for layer in (*ours, *(x for x in port.sublayers() if isinstance(x, paddle.nn.LayerNorm))):
        layer.eps = layer._epsilon = 1e-5


def _no_last_shift(original, port):
    block = port.layers[-1].blocks[1]
    block.shift_size, block.attn_mask = 0, None


def _additive_mask(original, port):
    port.function = lambda model, ids, mask: encode(model, ids, (mask.astype("float32") - 1) * 1e4)


def _paddles_positions(original, port):
    original.function = lambda model, ids, mask: model(
        ids, attention_mask=mask, position_ids=mask.cumsum(1) - 1
    )[0]


MENDS = {
    "resnet": {"shortcut": _no_first_shortcut},
    "resnet_d": {"shortcut": _no_first_shortcut},
    "mobilenet_v2": {"expansion": _no_first_expansion},
    "squeezenet": {"dropout": _plain_dropout, "padding": _padded_stem, "ceil_mode": _no_ceil_mode},
    "lcnet": {"dropout": _plain_dropout, "bias": _no_head_bias},
    "mobilevit": {"epsilon": _one_epsilon},
    "pvt": {"epsilon": _one_epsilon},
    "swin": {"shift": _no_last_shift},
    "megatronbert": {"mask": _additive_mask},
    "opt": {"positions": _paddles_positions},
}
