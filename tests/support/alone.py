"""A script for a machine with one framework or none: ``python alone.py FRAMEWORK [ABSENT...]``.

With a framework it writes FRAMEWORK.crossfx and FRAMEWORK.so. With "none" it uses those of both.
"""

import importlib
import sys
from pathlib import Path

SCRIPT = Path(__file__)


def with_framework(name, crossfx, np):
    framework = importlib.import_module(name)
    nn = framework.nn
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))
    model.eval()
    traced = crossfx.trace(model, crossfx.TensorSpec(("batch", 4)))
    assert "tvm" not in sys.modules
    traced.save(f"{name}.crossfx")
    compiled = crossfx.compile(traced)
    compiled.export(f"{name}.so")
    x = framework.randn([3, 4])
    np.testing.assert_allclose(compiled(x).numpy(), model(x).detach().numpy(), atol=1e-5)
    np.savez(name, x=x.numpy(), y=model(x).detach().numpy())
    report = crossfx.compare(model, compiled, x)
    assert report.ok
    report.save_html(f"{name}.html")


def without_frameworks(crossfx, np):
    graphs = [crossfx.load(f"{name}.crossfx") for name in ("torch", "paddle")]
    for name, graph in zip(("torch", "paddle"), graphs, strict=True):
        eager = np.load(f"{name}.npz")
        for run in (crossfx.compile(graph), crossfx.load(f"{name}.so")):
            np.testing.assert_allclose(run(eager["x"]), eager["y"], atol=1e-5)
    assert {finding.kind for finding in crossfx.compare(*graphs, eager["x"]).findings} == {"weight"}
    assert crossfx.compare(*graphs, eager["x"], weights="copy").ok


def main(name):
    # The `installs` sweep runs this script where they are truly absent.
    sys.modules.update(dict.fromkeys(sys.argv[2:]))
    import numpy as np

    import crossfx
    from crossfx.cli import main as command

    assert not any(map(sys.modules.get, ("torch", "paddle", "tvm")))
    if name == "none":
        without_frameworks(crossfx, np)
    else:
        with_framework(name, crossfx, np)
    if command(["ops", "torch" if name == "paddle" else "paddle"]) == 2:
        print("missing extra")


if __name__ == "__main__":
    main(sys.argv[1])
