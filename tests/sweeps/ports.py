"""Each model of both model sweeps, ported to the other framework and proved equal.

`port` proves it on the traced inputs. The saved port then runs against eager on others, and ruff
checks its source. A port that `port` itself rejects counts as refused.
"""

import functools
import tempfile

import paddle
import torch

import crossfx
from crossfx.porting import port
from tests.porting import support
from tests.support import oracle, paddle_packages, paddle_zoo, torch_zoo


def check_model(make, to):
    torch.manual_seed(0)
    paddle.seed(0)
    model, make_inputs = make()
    example, fresh = make_inputs(), make_inputs()
    is_image = isinstance(fresh, tuple) and to == "paddle"
    # Statistics from too few images, or from other ones, would amplify rounding errors.
    if is_image:
        size = fresh[0].shape[-1]
        calibration = [torch.cat([*example, *fresh, torch_zoo.pixels(size, 6 * (size < 200))])]
    elif to == "torch" and len(example) == 1:
        calibration = [paddle.concat([*example, *fresh])]
    else:
        calibration = ()
    oracle.randomise_weights(model, *calibration)
    ported = port(crossfx.trace(model, example), to)
    assert ported.report, ported.report
    with tempfile.TemporaryDirectory() as folder:
        precision = check_results(support.loaded(ported, folder), model, fresh)
    support.assert_lint_clean(ported.source)
    size = f"{len(ported.source.splitlines())} lines{precision}"
    return "; ".join([size, *ported.report.warnings])


def check_results(port, model, inputs):
    """A model that amplifies rounding past float32's tolerance is held to that of float64."""
    try:
        support.assert_same_results(port, model, inputs)
    except AssertionError:
        if not isinstance(inputs, tuple):
            raise
        for each in (port, model):
            each.double()
        wide = tuple(x.double() if x.is_floating_point() else x for x in inputs)
        support.assert_same_results(port, model, wide)
        return ", equal only in float64"
    return ""


def check_pretrained_text():
    """distilgpt2 continues a prompt with the same tokens in Paddle."""
    import transformers  # Not at the top: PaddleNLP's cases need another huggingface_hub.

    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer("The best way to learn a language is", return_tensors="pt").input_ids
    ported = port(crossfx.trace(model, ids, dynamic={0: {1: "length"}}), "paddle")
    assert ported.report, ported.report
    with tempfile.TemporaryDirectory() as folder, paddle.no_grad():
        in_paddle, tokens = support.loaded(ported, folder), ids[0].tolist()
        for _ in range(12):
            tokens.append(int(in_paddle(paddle.to_tensor([tokens])).logits[0, -1].argmax()))
    assert tokens == model.generate(ids, max_new_tokens=12, do_sample=False)[0].tolist()
    return tokenizer.decode(tokens)


def check_inference_file():
    """PP-OCRv4's trained recogniser goes from its .pdmodel to Torch, and takes a training step."""
    ported = port(crossfx.load(paddle_packages.trained_ocr("recogniser")), "torch")
    assert ported.report, ported.report
    with tempfile.TemporaryDirectory() as folder:
        model = support.loaded(ported, folder).train()
    optimizer, losses = torch.optim.SGD(model.parameters(), 1e-3), []
    images, labels = torch.randn(2, 3, 48, 96), torch.tensor([[5, 6, 7], [8, 9, 9]])
    for _ in range(2):
        torch.manual_seed(0)
        logs = model(images).log().transpose(0, 1)
        losses.append(torch.nn.functional.ctc_loss(logs, labels, [len(logs)] * 2, [3, 3]))
        optimizer.zero_grad()
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert losses[1] < losses[0], losses


def cases():
    trained = {"trained/distilgpt2": check_pretrained_text, "trained/ocr": check_inference_file}
    return trained | {
        name: functools.partial(check_model, make, to)
        for models, to in ((torch_zoo.MODELS, "paddle"), (paddle_zoo.MODELS, "torch"))
        for name, make in models.items()
    }
