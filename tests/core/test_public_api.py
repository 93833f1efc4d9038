"""Programs are written against these signatures: a line here may gain optional arguments only."""

import inspect
from pathlib import Path

import crossfx
from crossfx.cli import build_parser

SNAPSHOT = Path(__file__).parents[1] / "data" / "public-api.txt"


def signature_of(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return signature.replace(parameters=bare, return_annotation=signature.empty)


def describe_library():
    for name in crossfx.__all__:
        exported = getattr(crossfx, name)
        if not inspect.isclass(exported):
            yield f"{name}{signature_of(exported)}"
            continue
        yield f"class {name}{signature_of(exported) if name == 'TensorSpec' else ''}"
        for member_name, member in sorted(vars(exported).items()):
            if not member_name.startswith("_"):
                parameters = signature_of(member) if inspect.isfunction(member) else ""
                yield f"    {member_name}{parameters}"


def describe_commands():
    for name, command in build_parser()._subparsers._group_actions[0].choices.items():
        flags = sorted(flag for action in command._actions for flag in action.option_strings)
        yield f"crossfx {name} {' '.join(flags)}"


def describe():
    return [*describe_library(), *describe_commands()]


def test_the_public_api_matches_its_snapshot():
    assert describe() == SNAPSHOT.read_text().splitlines()
