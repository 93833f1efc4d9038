import os
import sys

import pytest
from hypothesis import HealthCheck, settings

# Test processes run side by side, and small tensors gain nothing from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded_frameworks():
    """Layers draw their first weights from these generators."""
    for name, seed in (("torch", "manual_seed"), ("paddle", "seed")):
        if name in sys.modules:
            getattr(sys.modules[name], seed)(0)
