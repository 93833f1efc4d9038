"""Behaviour that both frontends have. A test that takes `kit` runs once in each framework."""

import pytest

from tests.support.kits import KITS


@pytest.fixture(params=KITS, ids=repr)
def kit(request):
    return request.param
