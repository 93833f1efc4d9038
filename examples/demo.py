"""resnet18 from Torch and from Paddle: traced, compiled with TVM, and checked against eager."""

import numpy as np
import paddle
import torch
import torchvision

import crossfx

rng = np.random.default_rng(0)
torch.manual_seed(0)
paddle.seed(0)
MODELS = {
    "torchvision": (torchvision.models.resnet18(), torch.from_numpy),
    "paddle.vision": (paddle.vision.models.resnet18(), paddle.to_tensor),
}

for name, (model, to_tensor) in MODELS.items():
    example, fresh, other = map(to_tensor, rng.standard_normal((3, 1, 3, 224, 224), np.float32))
    model.eval()
    traced = crossfx.trace(model, example)
    print(f"\n{name} resnet18: {len(traced.graph.nodes)} nodes as written, of which the first are")
    table = traced.graph.tabular(["opcode", "name", "target", "args", "shape", "source"])
    print(*table.splitlines()[:12], sep="\n")

    compiled = crossfx.compile(traced)
    expected = model(fresh).detach().numpy()
    scale = np.abs(expected).max()
    error = np.abs(compiled(fresh).numpy() - expected).max() / scale
    change = np.abs(compiled(other).numpy() - expected).max() / scale
    print(f"compiled against eager, on a fresh input: off by {error:.1e} of the largest value")
    print(f"(another input moves the output by {change:.1e})")
    if not error < 1e-4 < change:
        raise SystemExit("the compiled model does not match")
