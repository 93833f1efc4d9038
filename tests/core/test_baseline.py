import pytest

from tests.sweeps import baseline


@pytest.mark.parametrize(
    ("stored", "verdict", "is_worse"),
    [
        ({"case": "right"}, "refused", True),
        ({"case": "right"}, "skipped", True),
        ({"case": "refused"}, "wrong", True),
        ({}, "wrong", True),
        ({}, "crashed", True),
        ({}, "refused", False),
        ({"case": "refused"}, "right", False),
        ({"case": "refused"}, "refused", False),
    ],
)
def test_a_sweep_fails_when_a_case_gets_worse(stored, verdict, is_worse):
    assert bool(baseline.regressions(stored, {"case": verdict})) == is_worse


def test_verdicts_are_read_as_they_were_written(tmp_path, monkeypatch):
    monkeypatch.setattr(baseline, "FOLDER", tmp_path)
    verdicts = {"timm/a b": "right", "nn.gelu": "refused"}
    baseline.write("sweep", verdicts)
    assert baseline.read("sweep") == verdicts
