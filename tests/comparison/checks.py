"""What the tests of `compare` assert again and again."""

import numpy as np

import crossfx
from tests.support.kits import eager


def assert_same(report):
    assert report and not report.findings, str(report)


def assert_one(report, kind, path, *words):
    """The only finding is of this kind, at this module of the right model, and has these words."""
    assert len(report.findings) == 1 and not report.ok, str(report)
    (finding,) = report.findings
    assert (finding.kind, finding.right.module_path) == (kind, path), str(report)
    assert all(word.lower() in finding.message.lower() for word in words), str(report)


def assert_ported(original, port, *inputs, gradients=True):
    """The pair passes as if copied, and after a transfer that the frameworks themselves confirm."""
    assert_same(crossfx.compare(original, port, inputs, weights="copy"))
    crossfx.transfer_weights(original, port, inputs)
    others = [np.random.default_rng(7).permutation(x.ravel()).reshape(x.shape) for x in inputs]
    expected = eager(original, *others)
    assert np.abs(eager(port, *others) - expected).max() < 1e-4 * np.abs(expected).max()
    assert_same(crossfx.compare(original, port, inputs, gradients=gradients))
