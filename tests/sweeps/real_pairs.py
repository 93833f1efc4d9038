"""Ports that other people wrote: transformers, timm and torchvision against Paddle's own zoos.

The truth is established in eager. An equal pair gives the same outputs after a transfer. A pair
that differs is such a pair with one change, or with one mend left out, and its outputs then part.
It is right if each finding has the place and the words of a true cause, and each cause is found.
The places and words are model-labelled, from the source of both models.
"""

import functools
import re
import warnings
import zlib

import attrs
import numpy as np
import paddle
import torch

import crossfx
from tests.comparison import real_pairs
from tests.comparison.mends import MENDS
from tests.comparison.real_pairs import PAIRS, tokens
from tests.support.kits import change, eager, kit_of, load_state, state_of
from tests.support.oracle import randomise_weights

COMPILES = False


@attrs.frozen
class Variant:
    """One change to an equal pair. `place` and `words` are patterns, and None if it is harmless.

    `torch` and `paddle` change a configuration, `edit` the two models, and `unmended` names a mend.
    """

    place: str | None = None
    words: str | None = None
    torch: dict = attrs.Factory(dict)
    paddle: dict = attrs.Factory(dict)
    edit: object = None
    unmended: str = ""
    inputs: object = None


def _with_pad_ids(pad):
    def make(seed):
        ids, mask = tokens(seed)
        return np.where(mask, ids, pad), mask

    return make


def _left_padded(seed):
    ids, mask = tokens(seed)
    return ids, np.ascontiguousarray(mask[:, ::-1])


def _trained_padding_row(original, port):
    table = original.model.embeddings.word_embeddings
    change(table.weight, lambda w: np.where(w == 0, np.roll(w, 5, 0), w))


def _called_with_mask(side, function):
    def edit(*models):
        call = models[side].function
        models[side].function = lambda model, ids, mask: call(model, ids, function(mask))

    return edit


def _set(side, path, **settings):
    def edit(*models):
        layer = kit_of(models[side]).layer_at(models[side], path)
        for name, value in settings.items():
            setattr(layer, name, value)

    return edit


_ATTENTION, _FEED_FORWARD = (
    r"attn|[aA]ttention",
    r"intermediate|mlp|ffn|act|DenseRelu|layers?\.\d+$",
)
_ROTARY = (rf"rotary|{_ATTENTION}", r"cos|\bsin|rotary|inv_freq")
_MASK = rf"{_ATTENTION}|^model(\.model)?$|^$"
_HEADS = (_ATTENTION, r"number of attention heads")
_EPSILON = (r"[nN]orm|ln_|bn", r"epsilon")
_RELU_FOR_GELU, _SILU_FOR_GELU = (rf"(?i){x}.*gelu|gelu.*{x}" for x in ("relu", "silu"))
_WIDTH = r"output features"
_ONLY = r"missing|added|only in"
_EAGER = {"attn_implementation": "eager"}
_THETA = {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}}

VARIANTS = {
    "bert/epsilon": Variant(*_EPSILON, torch={"layer_norm_eps": 1e-3}),
    "bert/tanh_gelu": Variant(_FEED_FORWARD, r"approximate", torch={"hidden_act": "gelu_new"}),
    "bert/relu": Variant(_FEED_FORWARD, _RELU_FOR_GELU, paddle={"hidden_act": "relu"}),
    "bert/one_more_layer": Variant(r"layers\.2", _ONLY, paddle={"num_hidden_layers": 3}),
    "bert/heads": Variant(*_HEADS, paddle={"num_attention_heads": 2}),
    "bert/width": Variant(r"linear1", _WIDTH, paddle={"intermediate_size": 64}),
    "bert/causal": Variant(_MASK, r"causal", torch={"is_decoder": True, "use_cache": False}),
    "bert/inverted_mask": Variant(_MASK, r"invert", edit=_called_with_mask(1, lambda m: 1 - m)),
    "bert/no_mask": Variant(
        _MASK, r"mask.*(missing|only|nothing)", edit=_called_with_mask(0, lambda m: None)
    ),
    "bert/eager_attention": Variant(torch=_EAGER),
    "bert/fused": Variant(torch={"hidden_act": "gelu_python"}),
    "roberta/padding_idx": Variant(
        r"word_emb", r"padding_idx", edit=_trained_padding_row, inputs=_with_pad_ids(1)
    ),
    "ernie/padding_idx": Variant(
        r"word_emb", r"padding_idx", edit=_trained_padding_row, inputs=_with_pad_ids(0)
    ),
    "ernie/task_embedding": Variant(r"task_type", _ONLY, paddle={"use_task_id": True}),
    "electra/heads": Variant(*_HEADS, torch={"num_attention_heads": 8} | _EAGER),
    "albert/activation": Variant(_FEED_FORWARD, r"approximate", torch={"hidden_act": "gelu_new"}),
    "albert/one_more_pass": Variant(r"albert_layer", _ONLY, torch={"num_hidden_layers": 3}),
    "roformer/rotary_value": Variant(_ATTENTION, _ONLY, torch={"rotary_value": True}),
    "mpnet/epsilon": Variant(*_EPSILON, torch={"layer_norm_eps": 1e-3}),
    "megatronbert/mask": Variant(_MASK, r"mask", unmended="mask"),
    "convbert/kernel": Variant(
        _ATTENTION, r"kernel size|output features", torch={"conv_kernel_size": 5}
    ),
    "distilbert/relu": Variant(_FEED_FORWARD, _RELU_FOR_GELU, torch={"activation": "relu"}),
    "llama/rope_theta": Variant(*_ROTARY, torch=_THETA),
    "llama/rope_theta_eager": Variant(*_ROTARY, torch=_EAGER, paddle={"rope_theta": 100.0}),
    "llama/rope_scaling": Variant(
        *_ROTARY, paddle={"rope_scaling_type": "linear", "rope_scaling_factor": 2.0}
    ),
    "llama/epsilon": Variant(*_EPSILON, paddle={"rms_norm_eps": 1e-3}),
    "llama/gelu": Variant(_FEED_FORWARD, _SILU_FOR_GELU, torch={"hidden_act": "gelu"}),
    "llama/attention_bias": Variant(r"_proj", r"bias", torch={"attention_bias": True}),
    "llama/key_heads": Variant(r"[kv]_proj", _WIDTH, paddle={"num_key_value_heads": 4}),
    "llama/tied": Variant(r"lm_head|embed_tokens", r"tied", torch={"tie_word_embeddings": True}),
    "llama/one_more_layer": Variant(r"layers\.2", _ONLY, torch={"num_hidden_layers": 3}),
    "llama/left_padding": Variant(_MASK, r"attend to nothing|no key", inputs=_left_padded),
    "llama/packed": Variant(paddle={"fuse_attention_qkv": True, "fuse_attention_ffn": True}),
    "mistral/sliding_window": Variant(_MASK, r"window", torch={"sliding_window": 4}),
    "mistral/sliding_window_eager": Variant(_MASK, r"window", torch={"sliding_window": 3} | _EAGER),
    "gpt2/unscaled": Variant(
        _ATTENTION, r"scale|multiplication", torch={"scale_attn_weights": False}
    ),
    "gpt2/scaled_by_depth": Variant(
        r"1\.(self_)?attn", r"scale", torch={"scale_attn_by_inverse_layer_idx": True}
    ),
    "gpt2/exact_gelu": Variant(
        _FEED_FORWARD, r"approximate", torch={"activation_function": "gelu"}
    ),
    "bloom/residual": Variant(
        r"h\.\d", r"takes", torch={"apply_residual_connection_post_layernorm": True}
    ),
    "bloom/epsilon": Variant(*_EPSILON, paddle={"layer_norm_epsilon": 1e-3}),
    "opt/positions": Variant(
        r"position|decoder$", r"position|indices|multiply", unmended="positions"
    ),
    "opt/gelu": Variant(_FEED_FORWARD, _RELU_FOR_GELU, torch={"activation_function": "gelu"}),
    "t5/max_distance": Variant(
        _ATTENTION, r"constant|indices", torch={"relative_attention_max_distance": 20}
    ),
    "t5/gelu": Variant(_FEED_FORWARD, _RELU_FOR_GELU, torch={"feed_forward_proj": "gelu"}),
    "t5/epsilon": Variant(*_EPSILON, paddle={"layer_norm_epsilon": 1e-2}),
    "bart/scaled_embedding": Variant(
        r"embed", r"multiplication by 5\.65|scale", torch={"scale_embedding": True}
    ),
    "bart/one_more_layer": Variant(r"decoder.*layers\.1", _ONLY, paddle={"decoder_layers": 2}),
    "mbart/decoder_heads": Variant(*_HEADS, torch={"decoder_attention_heads": 2}),
    "pegasus/width": Variant(r"linear1", _WIDTH, paddle={"encoder_ffn_dim": 40}),
    "roberta/pad_token": Variant(
        r"embeddings", r"constant|addition|start|indices", torch={"pad_token_id": 0}
    ),
    "electra/one_layer_fewer": Variant(r"layer\.1", _ONLY, paddle={"num_hidden_layers": 1}),
    "distilbert/inverted_mask": Variant(
        _MASK, r"invert", edit=_called_with_mask(0, lambda m: 1 - m)
    ),
    "mpnet/heads": Variant(
        r"attn|attention", r"heads|output features", paddle={"num_attention_heads": 2}
    ),
    "convbert/relu": Variant(_FEED_FORWARD, _RELU_FOR_GELU, torch={"hidden_act": "relu"}),
    "megatronbert/two_more_layers": Variant(r"layers?\.2", _ONLY, torch={"num_hidden_layers": 4}),
    "llama/alibi": Variant(_MASK, r"bias|missing|added", paddle={"alibi": True}),
    "llama/mlp_bias": Variant(r"_proj", r"bias", torch={"mlp_bias": True}),
    "llama/no_mask": Variant(_MASK, r"padding mask", edit=_called_with_mask(1, lambda m: None)),
    "mistral/head_size": Variant(r"[qkv]_proj", _WIDTH, torch={"head_dim": 16}),
    "mistral/rope_theta": Variant(*_ROTARY, paddle={"rope_theta": 1e6}),
    "gpt2/post_norm": Variant(
        r"ln_|norm|layers\.\d", r"order|takes|missing", paddle={"normalize_before": False}
    ),
    "gpt2/epsilon": Variant(*_EPSILON, torch={"layer_norm_epsilon": 1e-2}),
    "bloom/heads": Variant(*_HEADS, torch={"n_head": 2}),
    "opt/one_more_layer": Variant(r"layers\.2", _ONLY, torch={"num_hidden_layers": 3}),
    "t5/gated": Variant(
        r"DenseRelu", r"(?i)missing|added|gelu", torch={"feed_forward_proj": "gated-gelu"}
    ),
    "t5/one_more_decoder_layer": Variant(
        r"decoder\.block\.1", _ONLY, paddle={"num_decoder_layers": 2}
    ),
    "mbart/scaled_embedding": Variant(
        r"embed|coder$", r"multiplication by 5\.65|scale", paddle={"scale_embedding": True}
    ),
    "pegasus/relu": Variant(_FEED_FORWARD, _RELU_FOR_GELU, torch={"activation_function": "relu"}),
    "vit/width": Variant(r"fc1", _WIDTH, paddle={"mlp_ratio": 2}),
    "vit/pre_norm": Variant(r"norm_pre|patch_embed", rf"{_ONLY}|bias", torch={"pre_norm": True}),
    "convnext/one_more_block": Variant(r"stages\.0\.1", _ONLY, paddle={"depths": [2, 1, 2, 1]}),
    "resnet/shortcut": Variant(r"blocks\.0\.short", _ONLY, unmended="shortcut"),
    "resnet/stride": Variant(r"^maxpool", r"stride", edit=_set(0, "maxpool", stride=1)),
    "resnet_d/shortcut": Variant(r"blocks\.0\.short", _ONLY, unmended="shortcut"),
    "resnet_d/blur": Variant(r"maxpool|max_pool", r"padding", edit=_set(0, "maxpool", padding=0)),
    "mobilenet_v2/expansion": Variant(r"conv2\._first_block\._expand", _ONLY, unmended="expansion"),
    "shufflenet/swish": Variant(
        r"conv|branch", r"(?i)relu.*(swish|silu)|(swish|silu).*relu", paddle={"act": "swish"}
    ),
    "squeezenet/padding": Variant(r"^features\.0", r"padding", unmended="padding"),
    "squeezenet/ceil_mode": Variant(r"^features", r"ceil_mode", unmended="ceil_mode"),
    "squeezenet/dropout": Variant(r"_drop", r"downscale_in_infer", unmended="dropout"),
    "lcnet/dropout": Variant(r"dropout", r"downscale_in_infer", unmended="dropout"),
    "lcnet/bias": Variant(r"conv_head", r"bias", unmended="bias"),
    "fasternet/relu": Variant(r"mlp|^act$", _RELU_FOR_GELU, torch={"act_layer": torch.nn.ReLU}),
    "mobilevit/epsilon": Variant(
        r"transformer\.norm",
        r"epsilon",
        edit=_set(1, "mvit_block_1.transformer.norm", _epsilon=1e-3),
    ),
    "vit/qkv_bias": Variant(r"qkv", r"bias", paddle={"qkv_bias": False}),
    "vit/epsilon": Variant(*_EPSILON, paddle={"epsilon": 1e-3}),
    "vit/one_more_block": Variant(r"blocks\.2", _ONLY, torch={"depth": 3}),
    "vit/heads": Variant(*_HEADS, paddle={"num_heads": 2}),
    "vit/scale": Variant(_ATTENTION, r"scale", paddle={"qk_scale": 2.0}),
    "vit/layer_scale": Variant(r"\.ls[12]", _ONLY, torch={"init_values": 0.5}),
    "vit/query_norm": Variant(r"[qk]_norm", _ONLY, torch={"qk_norm": True}),
    "vit/average_pool": Variant(
        r"^$", r"mean|start", torch={"global_pool": "avg", "fc_norm": False}
    ),
    "swin/shift": Variant(r"layers\.1\.blocks\.1", r"roll|mask", unmended="shift"),
    "swin/mlp_ratio": Variant(r"fc1", _WIDTH, torch={"mlp_ratio": 2.0}),
    "convnext/kernel": Variant(r"conv_dw", r"kernel size", torch={"kernel_sizes": 5}),
    "convnext/no_layer_scale": Variant(
        r"stages\.\d\.\d", rf"{_ONLY}|gamma", paddle={"layer_scale_init_value": 0}
    ),
    "convnext/one_block_fewer": Variant(r"stages\.2\.1", _ONLY, torch={"depths": [1] * 4}),
    "pvt/one_more_block": Variant(r"block2\.1", _ONLY, paddle={"depths": [1, 2, 1, 1]}),
    "segformer/align_corners": Variant(
        r"^model(\.decode_head)?$|^$", r"align_corners", paddle={"align_corners": True}
    ),
    "segformer/relu": Variant(_FEED_FORWARD, _RELU_FOR_GELU, torch={"hidden_act": "relu"}),
    "segformer/stride": Variant(r"patch_embed", r"stride", torch={"strides": [4, 2, 2, 1]}),
    "ocr_recognition/heads": Variant(*_HEADS, paddle={"num_attention_heads": 2}),
    "ocr_recognition/activation": Variant(r"head", _SILU_FOR_GELU, torch={"hidden_act": "gelu"}),
    "ocr_recognition/one_more_block": Variant(r"svtr_block\.2", _ONLY, paddle={"depth": 3}),
    "ocr_detection/bilinear": Variant(r"neck", r"nearest", torch={"interpolate_mode": "bilinear"}),
}


def build(name, variant):
    torch.manual_seed(0)
    paddle.seed(0)
    *models, make_inputs = PAIRS[name](variant.torch, variant.paddle)
    for key, mend in MENDS.get(name, {}).items():
        if key != variant.unmended:
            mend(*models)
    return [randomise_weights(model) for model in models], make_inputs


def distance(models, inputs):
    ours, theirs = (eager(model, *inputs) for model in models)
    return (
        np.abs(ours - theirs).max() / np.abs(ours).max() if ours.shape == theirs.shape else np.inf
    )


@functools.cache
def equal_pair(name):
    """Both models after a transfer, a maker of inputs, and how far apart rounding sets them."""
    (original, port), make_inputs = build(name, Variant())
    randomise_weights(original, *map(torch.tensor, make_inputs(0)))
    with warnings.catch_warnings(action="ignore", category=crossfx.CrossfxWarning):
        crossfx.transfer_weights(original, port, make_inputs(0))
    noise = distance((original, port), make_inputs(1))
    assert noise < 2e-4, f"the frameworks' outputs are {noise:.1e} apart after a transfer"
    return (original, port), make_inputs, noise


def changed_pair(name, variant):
    equal, make_inputs, noise = equal_pair(name)
    models, _ = build(name, variant)
    for model, twin in zip(models, equal, strict=True):
        load_state(model, state_of(twin))
    if variant.edit:
        variant.edit(*models)
    inputs = (variant.inputs or make_inputs)(0)
    if variant.place is not None and distance(models, inputs) < 10 * noise:
        raise RuntimeError("the change has no effect in eager, so this case tests nothing")
    return models, inputs


def check_equal(name):
    models, make_inputs, _ = equal_pair(name)
    report = crossfx.compare(*models, make_inputs(0))
    assert report, f"an equal pair failed: {report}"


def check_variant(title):
    variant = VARIANTS[title]
    models, inputs = changed_pair(title.partition("/")[0], variant)
    # One case in three has Paddle on the left, unless the copy would then undo the change.
    is_reversed = "tied" in title or (
        zlib.crc32(title.encode()) % 3 == 0 and "padding_idx" not in title
    )
    report = crossfx.compare(*models[:: -1 if is_reversed else 1], inputs, weights="copy")
    if variant.place is None:
        assert report, f"an equal pair failed: {report}"
        return
    assert not report.ok, f"a pair that differs passed: {report}"
    assert all(names_it(finding, variant) for finding in report.findings), str(report)


def names_it(finding, variant):
    paths = [place.module_path for place in (finding.left, finding.right) if place]
    is_there = any(re.search(variant.place, path) for path in paths)
    return is_there and re.search(variant.words, finding.message)


def cases():
    real_pairs.import_the_packages()
    found = {f"{name}/equal": functools.partial(check_equal, name) for name in PAIRS}
    return found | {title: functools.partial(check_variant, title) for title in VARIANTS}
