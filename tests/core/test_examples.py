import re
import runpy
import sys
from pathlib import Path

import pytest

from crossfx import CrossfxWarning
from tests.support.paddle_packages import trained_ocr

EXAMPLES = Path(__file__).parents[2] / "examples"
INTERCEPTED = [
    r"call_module +mod_linear +mod\.linear",
    r"(?s)R\.multiply.*R\.matmul.*R\.add",
    r"call_module +mod +mod ",
    "converting: read from the live layer",
    r"R\.Tensor\(\(128, 4\), dtype=\"float32\"\) = R\.zeros_like",
]
EXPECTED = {
    "demo": [r"(?s)torchvision resnet18.*off by \d.*paddle\.vision resnet18.*off by \d"],
    "edit_lenet": [
        r"call_method +size",
        r"conv1 +\(1, 6, 28, 28\) +layer +156",
        r"(?s)GELU.*gelu_3",
    ],
    "extract_features": [r"layer1 \[1, 64, 16, 16\]\nlayer2 \[1, 128, 8, 8\]\n50 of 102"],
    "fuse_conv_batch_norm": [r"71 nodes became 51", r"off by \de-0[5-9]"],
    "time_layers": [r"\d ms  \w*conv\w* +float32\[1, "],
    "fix_a_port": [r"(?s)3 findings.*residual add.*epsilon.*exclusive=False.*the same.*the same"],
    "generate_text": [r"one library of 3\d\d MB", r"(?s)(same 20 tokens as generate.*){2}"],
    "intercept_paddle": INTERCEPTED,
    "intercept_torch": INTERCEPTED,
    "paddle_layers": [
        r"call_module +fc3",
        r"paddle\.add +\(\) +\{'x': fc3, 'y': fc3\}",
        "'x': add",
    ],
    "pretrained": [
        "compiled POSITIVE, eager POSITIVE: A warm",
        "compiled NEGATIVE, eager NEGATIVE",
    ],
    "read_text": ["wide: Platform 9", "wide: The last train leaves at 23:40"],
    "side_by_side": [r"layer4\.1\.conv2 +conv +float32\[1, 512, 7, 7\] += +layer4\.1\.conv2 +conv"],
}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example(name, capsys, recwarn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = map(trained_ocr, ("recogniser", "alphabet")) if name == "read_text" else ()
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    for pattern in EXPECTED[name]:
        assert re.search(pattern, printed), printed
    warned = any(warning.category is CrossfxWarning for warning in recwarn)
    assert warned == name.startswith("intercept")
