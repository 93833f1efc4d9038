"""Builders of networks that are no image classifiers."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional


class Picking(nn.Module):
    """One item of a model's result."""

    def __init__(self, model: nn.Module, key: str | int) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[self.key]


def tiny_mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10))


def speech_encoder() -> nn.Module:
    """whisper-tiny's: attention over 1,500 tokens."""
    from transformers.models.whisper import modeling_whisper as whisper

    config = whisper.WhisperConfig(attn_implementation="sdpa")
    return Picking(whisper.WhisperEncoder(config), "last_hidden_state")


def waveform_encoder() -> nn.Module:
    """wav2vec 2.0's one-dimensional convolutions."""
    from transformers.models.wav2vec2 import modeling_wav2vec2 as wav2vec2

    return wav2vec2.Wav2Vec2FeatureEncoder(wav2vec2.Wav2Vec2Config())


def two_way_lstm() -> nn.Module:
    return Picking(nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True), 0)


def small_gru() -> nn.Module:
    return Picking(nn.GRU(64, 128, 2, batch_first=True), 0)


class SelfAttention(nn.Module):
    """Torch's layer uses its fused op unless asked for the weights, and then two products."""

    def __init__(self, is_spelled_out: bool) -> None:
        super().__init__()
        self.layer = nn.MultiheadAttention(256, 4, batch_first=True)
        self.is_spelled_out = is_spelled_out

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x, x, x, need_weights=self.is_spelled_out)[0]


def video_resnet() -> nn.Module:
    from torchvision.models import video

    return video.r3d_18()


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        pairs = list(zip(widths[1:], widths, strict=False))[::-1]
        self.down = nn.ModuleList(map(_two_convolutions, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in pairs)
        self.merge = nn.ModuleList(_two_convolutions(wide, narrow) for wide, narrow in pairs)
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            x = block(functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.head(x)


def _two_convolutions(channels: int, filters: int) -> nn.Module:
    layers = [
        layer
        for inputs in (channels, filters)
        for layer in (nn.Conv2d(inputs, filters, 3, 1, 1), nn.BatchNorm2d(filters), nn.ReLU())
    ]
    return nn.Sequential(*layers)


class WholeDetector(nn.Module):
    """SSDlite from the image through its NMS. The best scores do not depend on how ties break."""

    def __init__(self) -> None:
        super().__init__()
        from torchvision.models import detection

        self.model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=21)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(list(x))[0]["scores"]
