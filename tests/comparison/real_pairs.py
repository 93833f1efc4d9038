"""Architectures that one team wrote in Torch and another in Paddle, at small sizes.

Each builder takes changes to the Torch side's and the Paddle side's configuration, and returns the
two models, which take the same inputs and return one tensor, and a maker of those inputs. Some
pairs differ as they were written, and mends.py has the edits that make them equal.
"""

import contextlib
import functools
import importlib
import sys

import numpy as np
import paddle

from tests.support import paddle_packages, paddle_zoo
from tests.support.kits import PADDLE, TORCH
from tests.support.paddle_packages import load

VOCABULARY = 60


def applied(kit, model, function):
    """``function(model, *inputs)`` as a model. A case may replace its `function`."""

    class Applied(kit.Module):
        def forward(self, *inputs):
            return self.function(self.model, *inputs)

    wrapper = Applied()
    wrapper.model, wrapper.function = model, function
    return wrapper


def images(height, width=None):
    def make(seed):
        rng = np.random.default_rng(seed)
        noise = rng.standard_normal((2, 3, height, width or height))
        return ((noise + rng.standard_normal((2, 3, 1, 1))).astype("float32"),)

    return make


def tokens(seed):
    """Ids, and a mask that hides the end of the first sequence."""
    mask = np.ones((2, 9), "int64")
    mask[0, 6:] = 0
    return np.random.default_rng(seed).integers(3, VOCABULARY, (2, 9)), mask


# Text: transformers against PaddleNLP.


@contextlib.contextmanager
def _older_hub():
    """PaddleNLP needs an older huggingface_hub than transformers, but only while it is imported."""

    def take_out():
        names = [name for name in sys.modules if name.partition(".")[0] == "huggingface_hub"]
        return {name: sys.modules.pop(name) for name in names}

    paddle_packages.install()
    newer, path = take_out(), list(sys.path)
    sys.modules.update(_OLDER_HUB)
    paddle_packages.prefer_cached_packages()
    try:
        yield
    finally:
        _OLDER_HUB.update(take_out())
        sys.modules.update(newer)
        sys.path[:] = path


_OLDER_HUB = {}


@functools.cache
def paddlenlp(name):
    bare = ["paddlenlp.data", "paddlenlp.transformers", f"paddlenlp.transformers.{name}"]
    with _older_hub():
        base, package = load("paddlenlp.transformers.model_utils", bare), load(bare[1])
        package.PretrainedModel = base.PretrainedModel
        package.register_base_model = base.register_base_model
        return load(f"paddlenlp.transformers.{name}.modeling", bare)


def _first(result):
    return result if isinstance(result, paddle.Tensor) else result[0]


def encode(model, ids, mask):
    return _first(model(ids, attention_mask=mask))


def _translate(model, ids, mask):
    return _first(model(ids, attention_mask=mask, decoder_input_ids=ids[:, 2:7]))


def text(package, name, shared, ours=None, theirs=None, call=encode, torch_name=None):
    def build(in_torch, in_paddle):
        import transformers

        kind = getattr(transformers, torch_name or name)
        original = kind(kind.config_class(**shared | (ours or {}) | in_torch))
        kind = getattr(paddlenlp(package), name)
        port = kind(kind.config_class(**shared | (theirs or {}) | in_paddle))
        return applied(TORCH, original, call), applied(PADDLE, port, call), tokens

    return build


_COMMON = {"vocab_size": VOCABULARY, "initializer_range": 0.2, "pad_token_id": 0}
_ENDS = {"bos_token_id": 1, "eos_token_id": 2}
_BERT = _COMMON | {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
    "max_position_embeddings": 24, "type_vocab_size": 2, "layer_norm_eps": 1e-12,
    "hidden_act": "gelu",
}  # fmt: skip
_LLAMA = _COMMON | _ENDS | {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "max_position_embeddings": 24, "rms_norm_eps": 1e-6,
    "use_cache": False,
}  # fmt: skip
_GPT = (
    _COMMON
    | _ENDS
    | {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 24, "use_cache": False}
)
_BART = _ENDS | {
    "vocab_size": VOCABULARY, "pad_token_id": 0, "d_model": 32, "encoder_layers": 1,
    "decoder_layers": 1, "encoder_attention_heads": 4, "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "max_position_embeddings": 24, "init_std": 0.2,
    "decoder_start_token_id": 1, "activation_function": "gelu", "scale_embedding": False,
    "use_cache": False,
}  # fmt: skip
_T5 = {
    "vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2,
    "num_decoder_layers": 1, "num_heads": 4, "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 128, "use_cache": False,
}  # fmt: skip
_NARROW = {"embedding_size": 16}

TEXT = {
    "bert": text("bert", "BertModel", _BERT),
    "roberta": text("roberta", "RobertaModel", _BERT | {"pad_token_id": 1}),
    "ernie": text("ernie", "ErnieModel", _BERT),
    "electra": text("electra", "ElectraModel", _BERT | _NARROW),
    "albert": text("albert", "AlbertModel", _BERT | _NARROW),
    "roformer": text("roformer", "RoFormerModel", _BERT | {"embedding_size": 32}),
    "mpnet": text("mpnet", "MPNetModel", _BERT | {"pad_token_id": 1}),
    "megatronbert": text("megatronbert", "MegatronBertModel", _BERT),
    "convbert": text(
        "convbert", "ConvBertModel", _BERT | {"embedding_size": 32, "conv_kernel_size": 3}
    ),
    "distilbert": text(
        "distilbert",
        "DistilBertModel",
        _BERT,
        {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48},
    ),
    "llama": text("llama", "LlamaForCausalLM", _LLAMA),
    "mistral": text("llama", "LlamaForCausalLM", _LLAMA, torch_name="MistralForCausalLM"),
    "gpt2": text(
        "gpt",
        "GPTModel",
        _GPT,
        theirs=_BERT | {"intermediate_size": 128, "layer_norm_eps": 1e-5},
        torch_name="GPT2Model",
    ),
    "bloom": text(
        "bloom", "BloomModel", _COMMON | _ENDS | {"hidden_size": 32, "n_layer": 2, "n_head": 4}
    ),
    "opt": text(
        "opt",
        "OPTModel",
        _BERT | _ENDS | {"word_embed_proj_dim": 32, "hidden_act": "relu"},
        {"ffn_dim": 48, "init_std": 0.2},
    ),
    "t5": text("t5", "T5Model", _T5, call=_translate),
    "bart": text("bart", "BartModel", _BART, call=_translate),
    "mbart": text("mbart", "MBartModel", _BART, call=_translate),
    "pegasus": text("pegasus", "PegasusModel", _BART, call=_translate),
}


# Vision: timm and torchvision against PaddleClas.


def clas(name):
    paddle_zoo._classifiers()
    return load(f"paddleclas.ppcls.arch.backbone.{name}")


def vision(make_original, make_port, size=32):
    def build(in_torch, in_paddle):
        # Some of PaddleClas's models name their parameters, and a name may be used only once.
        with paddle.utils.unique_name.guard():
            return make_original(**in_torch), make_port(**in_paddle), images(size)

    return build


def timm(name, **fixed):
    def make(**options):
        import timm

        return timm.create_model(name, **{"num_classes": 10} | fixed | options)

    return make


def torchvision(name, **fixed):
    def make(**options):
        import torchvision

        return torchvision.models.get_model(name, **{"num_classes": 10} | fixed | options)

    return make


def paddleclas(name, module=None, **fixed):
    def make(**options):
        home = clas(module) if module else paddle_zoo._classifiers()
        return getattr(home, name)(**{"class_num": 10} | fixed | options)

    return make


_VIT = {
    "img_size": 32,
    "patch_size": 8,
    "embed_dim": 32,
    "depth": 2,
    "num_heads": 4,
    "qkv_bias": True,
}
_SWIN = {"img_size": 32, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
_CONVNEXT = {"depths": [1, 1, 2, 1], "dims": [8, 16, 24, 32]}
_PVT = {
    "embed_dims": [8, 16, 24, 32],
    "num_heads": [1, 2, 3, 4],
    "depths": [1] * 4,
    "qkv_bias": True,
}

VISION = {
    "resnet": vision(torchvision("resnet18"), paddleclas("ResNet18")),
    "resnet_d": vision(timm("resnet18d"), paddleclas("ResNet18_vd"), 64),
    "mobilenet_v2": vision(torchvision("mobilenet_v2"), paddleclas("MobileNetV2")),
    "shufflenet": vision(torchvision("shufflenet_v2_x0_5"), paddleclas("ShuffleNetV2_x0_5")),
    "squeezenet": vision(torchvision("squeezenet1_1"), paddleclas("SqueezeNet1_1"), 48),
    "lcnet": vision(timm("lcnet_050"), paddleclas("PPLCNet_x0_5")),
    "hgnet": vision(timm("hgnetv2_b0"), paddleclas("PPHGNetV2_B0")),
    "repvgg": vision(timm("repvgg_a0"), paddleclas("RepVGG_A0")),
    "dla": vision(timm("dla46_c"), paddleclas("DLA46_c")),
    "starnet": vision(timm("starnet_s1"), paddleclas("StarNet_S1")),
    "fasternet": vision(timm("fasternet_t0"), paddleclas("FasterNet_T0")),
    "mobilevit": vision(timm("mobilevit_xxs"), paddleclas("MobileViT_XXS"), 64),
    "vit": vision(
        timm("vit_tiny_patch16_224", **_VIT),
        paddleclas("VisionTransformer", "model_zoo.vision_transformer", **_VIT, epsilon=1e-6),
    ),
    "swin": vision(
        timm("swin_tiny_patch4_window7_224", **_SWIN),
        paddleclas("SwinTransformer", "legendary_models.swin_transformer", **_SWIN),
    ),
    "convnext": vision(
        timm("convnext_tiny", **_CONVNEXT),
        paddleclas("ConvNeXt", "model_zoo.convnext", **_CONVNEXT),
    ),
    "pvt": vision(
        timm("pvt_v2_b0", **_PVT),
        paddleclas(
            "PyramidVisionTransformerV2", "model_zoo.pvt_v2", **_PVT, mlp_ratios=[8, 8, 4, 4]
        ),
        64,
    ),
}


# Segmentation and OCR: transformers against PaddleSeg and PaddleX.


def segformer(in_torch, in_paddle):
    import transformers

    sizes = {"depths": [1] * 4, "num_heads": [1, 2, 3, 4], "widths": [8, 16, 24, 32]}
    config = transformers.SegformerConfig(
        **{
            "depths": sizes["depths"],
            "num_attention_heads": sizes["num_heads"],
            "hidden_sizes": sizes["widths"],
            "decoder_hidden_size": 16,
            "num_labels": 5,
            "initializer_range": 0.2,
        }
        | in_torch
    )
    models = load("paddleseg.models")
    backbone = load("paddleseg.models.backbones.mix_transformer").MixVisionTransformer(
        patch_size=4,
        embed_dims=sizes["widths"],
        num_heads=sizes["num_heads"],
        depths=sizes["depths"],
        qkv_bias=True,
    )

    def at_full_size(model, x):
        return TORCH.F.interpolate(model(x).logits, x.shape[2:], mode="bilinear")

    original = transformers.SegformerForSemanticSegmentation(config)
    port = models.SegFormer(5, backbone, 16, **in_paddle)
    return (
        applied(TORCH, original, at_full_size),
        applied(PADDLE, port, lambda m, x: m(x)[0]),
        images(64),
    )


def ocr(task, module, name, torch_name, size, **shared):
    def build(in_torch, in_paddle):
        import transformers

        kind = getattr(transformers, torch_name)
        original = kind(kind.config_class(**shared | in_torch))
        port = paddle_zoo._ocr(task, module, name, **shared | in_paddle)
        return applied(TORCH, original, lambda m, x: m(x).last_hidden_state), port, images(*size)

    return build


_RECOGNISER = {"head_out_channels": 40, "hidden_size": 32, "num_attention_heads": 4}
_LCNET = {
    "model_type": "pp_lcnet_v3",
    "scale": 0.25,
    "divisor": 16,
    "out_indices": [2, 3, 4, 5],
    "block_configs": [
        [[3, 16, 32, 1, False]],
        [[3, 32, 64, 1, False]],
        [[3, 64, 128, [2, 1], False]],
        [[3, 128, 256, [1, 2], False]],
        [[5, 256, 512, [2, 1], True], [5, 512, 512, [2, 1], False]],
    ],
}

DENSE = {
    "segformer": segformer,
    "ocr_recognition": ocr(
        *("text_recognition", "pp_ocrv5_mobile_rec", "PPOCRV5MobileRec"),
        *("PPOCRV5MobileRecForTextRecognition", (48, 48)),
        **_RECOGNISER,
        backbone_config=_LCNET,
    ),
    "ocr_detection": ocr(
        *("text_detection", "pp_ocrv5_mobile_det", "PPOCRV5MobileDet"),
        *("PPOCRV5MobileDetForObjectDetection", (32, 64)),
    ),
}

PAIRS = TEXT | VISION | DENSE


def import_the_packages():
    """Ahead of a sweep, whose cases would otherwise each spend seconds on it."""
    for module in ("timm", "torchvision", "transformers.modeling_utils"):
        importlib.import_module(module)
    paddlenlp("bert")
    paddle_zoo.import_the_large_packages()
