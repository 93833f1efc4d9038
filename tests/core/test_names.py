"""A class's name leads to one meaning."""

import ast
import collections
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "crossfx"


def test_only_the_two_frontends_counterparts_share_a_class_name():
    homes = collections.defaultdict(list)
    for file in PACKAGE.rglob("*.py"):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(file.relative_to(PACKAGE).as_posix())

    def are_counterparts(files):
        owners = [re.match(r"frontends/(torch|paddle)/|", file)[1] or "" for file in files]
        return sorted(owners) == ["paddle", "torch"]

    assert {name: x for name, x in homes.items() if x[1:] and not are_counterparts(x)} == {}


def test_one_file_names_all_that_is_private_in_torch():
    private = re.compile(r"\btorch(\.(?!ops\b)\w+)*(\._[A-Za-z]| import .*\b_[A-Za-z])")

    files = {x.name for x in PACKAGE.rglob("*.py") if private.search(x.read_text())}
    assert files == {"internals.py"}
