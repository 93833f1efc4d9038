"""Runs the ``crossfx`` command in this process."""

import shlex

import pytest

from crossfx.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a line in an empty folder, checks its status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, only=None):
        capsys.readouterr()
        returned = main(shlex.split(line))
        captured = capsys.readouterr()
        printed = "".join(captured)
        assert returned == status, printed
        assert "Traceback" not in printed
        return getattr(captured, only) if only else printed

    return run
