"""torchvision's models against paddle.vision's, after a transfer in each direction."""

import functools

import numpy as np
import paddle.vision.models
import torchvision.models

import crossfx
from tests.support.kits import eager, kit_of, normal
from tests.support.oracle import randomise_weights

COMPILES = False
SAME = (
    "vgg11",
    "resnet18",
    "resnet50",
    "resnext50_32x4d",
    "wide_resnet50_2",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
    "shufflenet_v2_x1_0",
    "densenet121",
)


def build(name, x):
    models = [
        getattr(zoo, name)(num_classes=10) for zoo in (torchvision.models, paddle.vision.models)
    ]
    return [randomise_weights(model, kit_of(model).tensor(x)) for model in models]


def check_same(name, direction):
    x, other = normal(1, 3, 64, 64), normal(1, 3, 64, 64, seed=1)
    source, destination = build(name, x)[::direction]
    crossfx.transfer_weights(source, destination, x)
    expected = eager(source, other)
    assert np.abs(eager(destination, other) - expected).max() < 1e-4 * np.abs(expected).max()
    report = crossfx.compare(source, destination, other)
    assert report.ok and not report.warnings, str(report)


def check_alexnet():
    x = normal(1, 3, 224, 224)
    report = crossfx.compare(*build("alexnet", x), x, weights="copy")
    assert len(report.findings) == 2, str(report)
    assert all("dropout" in finding.message.lower() for finding in report.findings), str(report)


def cases():
    found = {
        f"{name}/to_{target}": functools.partial(check_same, name, direction)
        for name in SAME
        for target, direction in (("paddle", 1), ("torch", -1))
    }
    return {**found, "alexnet": check_alexnet}
