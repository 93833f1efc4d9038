"""A size that the user names is never fixed at the example's without a warning."""

import warnings

import pytest

import crossfx

LENGTH = {0: {0: "n"}}


@pytest.mark.parametrize(
    "model", [lambda x: [x[i] for i in range(x.shape[0])], lambda x: x.reshape([4, 3]), list]
)
def test_a_pinned_size_is_named_with_its_line(kit, model):
    with pytest.warns(
        crossfx.CrossfxWarning, match=r"(?s)n cannot vary.*test_pinning.py.*dynamic="
    ):
        crossfx.trace(lambda x: model(x), kit.randn(6, 2), dynamic=LENGTH)


def test_a_size_that_is_only_constrained_is_not(kit):
    def model(x, y):
        return x[1:].reshape([-1, 4]).sum() + (x * y).sum()

    with warnings.catch_warnings(action="error", category=crossfx.CrossfxWarning):
        crossfx.trace(model, (kit.randn(5), kit.randn(5)), dynamic=LENGTH | {1: {0: "m"}})
