"""Behaviour that both frontends have. A test that takes `kit` runs once in each framework."""

import pytest

from tests.support.kits import KITS


@pytest.fixture(params=KITS, ids=repr)
def kit(request):
    return request.param


# Where one frontend still falls short of the other. Delete a line once its tests pass.
SHORTFALLS = (
    "test_a_method_counts_as_its_function[torch",
    "test_set_grad_enabled_without_a_block[torch",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name.startswith(SHORTFALLS):
            item.add_marker(pytest.mark.xfail(reason="the other frontend does this"))
