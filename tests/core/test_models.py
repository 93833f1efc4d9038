"""A quick sample of the model sweeps: from a trace to compiled code, against eager."""

import pytest

from tests.support import oracle
from tests.support.kits import KITS, normal
from tests.sweeps import paddle_models, pairs, torch_models


@pytest.mark.parametrize(
    "name",
    [
        "torchvision.resnet18",
        "torchvision.mobilenet_v3_small",
        "transformers.BertForMaskedLM",
        "transformers.GPT2LMHeadModel",
        "transformers.Gemma2ForCausalLM",
        "transformers.WhisperForConditionalGeneration",
    ],
)
def test_torch_models(name):
    torch_models.check_model(name)


@pytest.mark.parametrize("name", ["vision/resnet18", "vision/mobilenet_v3_small", "nn/Transformer"])
def test_paddle_models(name):
    paddle_models.check_model(name)


@pytest.mark.parametrize("kit", KITS, ids=lambda kit: kit.name)
def test_transformer_encoders(kit):
    kit.seed(0)
    model = kit.nn.TransformerEncoder(kit.nn.TransformerEncoderLayer(32, 4, 64), 2)
    x = kit.tensor(normal(3, 7, 32))
    oracle.assert_depends_on_input(oracle.randomise_weights(model), x)
    oracle.assert_matches_eager(model, x)


def test_the_two_resnets_are_the_same_after_a_transfer():
    pairs.check_same("resnet18", direction=1)
