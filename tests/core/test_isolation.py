import subprocess
import sys

from tests.support.alone import SCRIPT


def test_each_framework_alone_and_then_neither(tmp_path):
    for arguments in (["torch", "paddle"], ["paddle", "torch"], ["none", "torch", "paddle"]):
        command = [sys.executable, SCRIPT, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "MissingExtraError" in done.stderr
        assert "Install the extra crossfx[" in done.stderr
