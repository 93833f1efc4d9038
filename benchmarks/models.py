"""The models that are measured. Their weights are random, at a scale that keeps them alive."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from tests.support import paddle_packages
from tests.support.oracle import randomise_weights

STACK_WIDTH = 8
_VOCABULARY = 30522


@attrs.frozen
class Model:
    """A network of one input and one output. `shape` leaves out the batch.

    `builders` has the frameworks that offer it. The first is the one that is traced.
    """

    builders: Mapping[str, Callable[[], Any]]
    shape: tuple[int, ...] = (3, 224, 224)
    dtype: str = "float32"

    @property
    def framework(self) -> str:
        return next(iter(self.builders))

    def sample(self, batch: int, seed: int = 0) -> np.ndarray:
        generator, shape = np.random.default_rng(seed), (batch, *self.shape)
        if self.dtype == "int64":
            return generator.integers(_VOCABULARY, size=shape)
        return generator.standard_normal(shape, "float32")

    def build(self, framework: str | None = None) -> Any:
        framework = framework or self.framework
        network = self.builders[framework]()
        if isinstance(network, Path):  # A saved program, with trained weights.
            return network
        return randomise_weights(network, tensor_of(self.sample(2, seed=1), framework))


def tensor_of(array: np.ndarray, framework: str) -> Any:
    if framework == "torch":
        import torch

        return torch.from_numpy(array)
    import paddle

    return paddle.to_tensor(array)


def residual_stack(framework: str, layers: int) -> Any:
    """Residual layers of ten nodes each."""
    nn = importlib.import_module(f"{framework}.nn")

    class Block(nn.Module if framework == "torch" else nn.Layer):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm = nn.LayerNorm(STACK_WIDTH)
            self.first, self.second = (
                nn.Linear(STACK_WIDTH, STACK_WIDTH),
                nn.Linear(STACK_WIDTH, STACK_WIDTH),
            )

        def forward(self, x: Any) -> Any:
            y = self.second(nn.functional.relu(self.first(self.norm(x))))
            return (x + y * nn.functional.sigmoid(y) * 0.5 - 1).tanh()

    network = nn.Sequential(*(Block() for _ in range(layers)))
    network.eval()
    return network


def _torchvision(name: str) -> Any:
    import torchvision

    return torchvision.models.get_model(name)


def _paddle_vision(name: str) -> Any:
    import paddle

    return getattr(paddle.vision.models, name)()


def _timm(name: str) -> Any:
    import timm

    return timm.create_model(name)


def _workload(name: str, *arguments: Any) -> Any:
    from benchmarks import workloads  # It imports Torch.

    return getattr(workloads, name)(*arguments)


def _one_output(model: Any, key: str) -> Any:
    return _workload("Picking", model, key)


def _bert_medium() -> Any:
    import transformers

    config = transformers.BertConfig(
        hidden_size=512, num_hidden_layers=8, num_attention_heads=8, intermediate_size=2048
    )
    return _one_output(transformers.BertModel(config, add_pooling_layer=False), "last_hidden_state")


def _small_llama() -> Any:
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=6,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    return _one_output(transformers.LlamaModel(config), "last_hidden_state")


def _segmenter(name: str) -> Any:
    import torchvision

    return _one_output(torchvision.models.get_model(name, weights_backbone=None), "out")


def _image_generator() -> Any:
    from torch import nn

    layers: list[Any] = [nn.ReflectionPad2d(3), nn.Conv2d(3, 30, 7), nn.InstanceNorm2d(30)]
    layers += [nn.LeakyReLU(), nn.Conv2d(30, 60, 3, 2, 1), nn.GroupNorm(6, 60), nn.SiLU()]
    layers += [nn.AvgPool2d(2), nn.Conv2d(60, 120, 3, 1, 2, 2), nn.ReLU()]
    layers += [nn.ConvTranspose2d(120, 60, 4, 2, 1), nn.BatchNorm2d(60), nn.ReLU()]
    layers += [nn.Upsample(scale_factor=2), nn.Conv2d(60, 3, 3, 1, 1), nn.Tanh()]
    return nn.Sequential(*layers)


def _text_recogniser() -> Any:
    from tests.support import paddle_zoo

    return paddle_zoo.ppocr_v5_recognition()[0]


def _torch_only(build: Callable[..., Any], *arguments: object, **details: Any) -> Model:
    return Model({"torch": functools.partial(build, *arguments)}, **details)


def _in_both(name: str) -> Model:
    builders = {"torch": _torchvision, "paddle": _paddle_vision}
    return Model({key: functools.partial(build, name) for key, build in builders.items()})


MAIN = {
    "resnet18": _in_both("resnet18"),
    "resnet50": _in_both("resnet50"),
    "mobilenet_v2": _in_both("mobilenet_v2"),
    "mobilenet_v3_small": _in_both("mobilenet_v3_small"),
    "efficientnet_b0": _torch_only(_torchvision, "efficientnet_b0"),
    "bert_medium": _torch_only(_bert_medium, shape=(128,), dtype="int64"),
    "vit_tiny": _torch_only(_timm, "vit_tiny_patch16_224"),
    "pp_ocrv5_rec": Model({"paddle": _text_recogniser}, shape=(3, 48, 320)),
}

# Other kinds of network.
OTHERS = {
    "squeezenet1_1": _torch_only(_torchvision, "squeezenet1_1"),
    "shufflenet_v2": _torch_only(_torchvision, "shufflenet_v2_x1_0"),
    "regnet_y_400mf": _torch_only(_torchvision, "regnet_y_400mf"),
    "densenet121": _torch_only(_torchvision, "densenet121"),
    "googlenet": _torch_only(_torchvision, "googlenet"),
    "convnext_atto": _torch_only(_timm, "convnext_atto"),
    "mobilevit_xxs": _torch_only(_timm, "mobilevit_xxs", shape=(3, 256, 256)),
    "lraspp": _torch_only(_segmenter, "lraspp_mobilenet_v3_large", shape=(3, 257, 321)),
    "llama_small": _torch_only(_small_llama, shape=(100,), dtype="int64"),
    "image_generator": _torch_only(_image_generator, shape=(3, 125, 173)),
}


def _trained_ocr(name: str, *shape: int) -> Model:
    return Model({"paddle": lambda: paddle_packages.trained_ocr(name) / "inference.pdmodel"}, shape)


# Other kinds of work.
WIDER = {
    "tiny_mlp": _torch_only(_workload, "tiny_mlp", shape=(32,)),
    "speech_encoder": _torch_only(_workload, "speech_encoder", shape=(80, 3000)),
    "waveform_encoder": _torch_only(_workload, "waveform_encoder", shape=(16000,)),
    "two_way_lstm": _torch_only(_workload, "two_way_lstm", shape=(80, 256)),
    "small_gru": _torch_only(_workload, "small_gru", shape=(200, 64)),
    "r3d_18": _torch_only(_workload, "video_resnet", shape=(3, 8, 56, 56)),
    "unet": _torch_only(_workload, "UNet", shape=(3, 192, 192)),
    "deeplabv3": _torch_only(_segmenter, "deeplabv3_mobilenet_v3_large", shape=(3, 256, 256)),
    "ssdlite": _torch_only(_workload, "WholeDetector", shape=(3, 320, 320)),
    "mobilenet_v3_large": _torch_only(_torchvision, "mobilenet_v3_large"),
    "pp_ocrv4_det": _trained_ocr("detector", 3, 320, 480),
    "pp_ocrv4_rec": _trained_ocr("recogniser", 3, 48, 320),
    "pp_ocr_cls": _trained_ocr("classifier", 3, 48, 192),
}

ATTENTION = {
    "fused_attention": _torch_only(_workload, "SelfAttention", False, shape=(256, 256)),
    "spelled_out_attention": _torch_only(_workload, "SelfAttention", True, shape=(256, 256)),
}

MODELS = MAIN | OTHERS | WIDER | ATTENTION
