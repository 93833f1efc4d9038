"""200 faults, drawn with a fixed seed and planted in ports between the frameworks.

A case is right if there is exactly one finding, of the right kind, at the right module and with the
cause in its message. Each correct port is a case too, and must have no finding.
"""

import functools
import itertools
import random

import numpy as np

import crossfx
from tests.comparison.ports import ARCHITECTURES, Fault, Plan
from tests.support.kits import KITS, change, eager, load_state, state_of
from tests.support.oracle import randomise_weights

COMPILES = False
COUNT = 200
SHARES = {"structure": 65, "attribute": 65, "weight": 40, "gradient": 24, "value": 6}
DIRECTIONS = (KITS, KITS[::-1])


def build(architecture, kit, *faults):
    plan = Plan(*faults)
    kit.seed(0)
    model, x = ARCHITECTURES[architecture](kit, plan)
    return randomise_weights(model, kit.tensor(x)), x, plan


@functools.cache
def correct_pair(architecture, kits):
    """The original, its port after a transfer, and an input. The frameworks confirm the port."""
    original, x, _ = build(architecture, kits[0])
    port, _, _ = build(architecture, kits[1])
    crossfx.transfer_weights(original, port, x)
    expected = eager(original, x)
    assert np.abs(eager(port, x) - expected).max() < 1e-5 * np.abs(expected).max()
    return original, port, x


def weight_faults(model):
    """Those that need no change to the code."""
    shapes = {name: tuple(tensor.shape) for name, tensor in model.named_parameters()}
    names = [name for name in shapes if name.endswith(".weight")]
    for name in names:
        path, shape = name.removesuffix(".weight"), shapes[name]
        yield Fault(path, "nudged", "weight", "differs")
        yield Fault(path, "frozen", "gradient", "frozen")
        if len(shape) == 2 and shape[0] == shape[1]:
            yield Fault(path, "transposed", "weight", "transpose")
        twin = next((x for x in names[names.index(name) + 1 :] if shapes[x] == shape), None)
        if twin:
            yield Fault(path, f"swapped with {twin.removesuffix('.weight')}", "weight", "swapped")


def plant(architecture, kit, correct, *faults):
    port, _, _ = build(architecture, kit, *faults)
    load_state(port, state_of(correct))
    for fault in faults:
        if fault in set(weight_faults(port)):
            _plant_in_weight(kit, port, fault)
    return port


def _plant_in_weight(kit, port, fault):
    weight = kit.layer_at(port, fault.path).weight
    if fault.name == "frozen":
        kit.freeze(weight)
    elif fault.name == "nudged":
        change(weight, lambda w: w * np.random.default_rng(0).normal(1, 0.01, w.shape))
    elif fault.name == "transposed":
        change(weight, np.transpose)
    else:
        other = kit.layer_at(port, fault.name.split()[-1]).weight
        ours, theirs = (x.detach().numpy().copy() for x in (weight, other))
        change(weight, lambda _: theirs)
        change(other, lambda _: ours)


def names_it(finding, fault):
    paths = {fault.path, *fault.name.split()[2:]}
    is_there = finding.right is not None and finding.right.module_path in paths
    return is_there and finding.kind == fault.kind and fault.word in finding.message.lower()


def check_faults(architecture, kits, *faults, weights="own"):
    original, correct, x = correct_pair(architecture, kits)
    port = plant(architecture, kits[1], correct, *faults)
    needs_gradients = any(fault.kind == "gradient" for fault in faults)
    is_boxed = any(fault.kind == "value" for fault in faults)
    report = crossfx.compare(
        original,
        port,
        x,
        weights=weights,
        gradients=needs_gradients,
        intercept=["Gate"] if is_boxed else [],
    )
    assert not report.ok, f"a broken port passed: {report}"
    found = [any(names_it(finding, fault) for finding in report.findings) for fault in faults]
    assert all(found) and len(report.findings) == len(faults), str(report)


def check_correct(architecture, kits):
    original, port, x = correct_pair(architecture, kits)
    for model, weights in ((port, "own"), (build(architecture, kits[1])[0], "copy")):
        report = crossfx.compare(original, model, x, weights=weights, gradients=True)
        assert report.ok and not report.warnings, f"a correct port failed: {report}"


def all_faults():
    for architecture, kits in itertools.product(ARCHITECTURES, DIRECTIONS):
        model, _, plan = build(architecture, kits[1])
        for fault in [*plan.sites, *weight_faults(model)]:
            yield architecture, kits, fault


def cases(seed=0):
    found = {
        f"{architecture}/{kits[1].name}/correct": functools.partial(
            check_correct, architecture, kits
        )
        for architecture, kits in itertools.product(ARCHITECTURES, DIRECTIONS)
    }
    rng, population = random.Random(seed), list(all_faults())
    for kind, count in SHARES.items():
        for architecture, kits, fault in rng.sample(
            [x for x in population if x[2].kind == kind], count
        ):
            can_copy = kind in ("attribute", "value", "gradient") or fault.name in (
                "relu",
                "residual",
                "silu",
            )
            weights = rng.choice(["own", "copy"]) if can_copy else "own"
            name = f"{architecture}/{kits[1].name}/{fault.path}/{fault.name}/{weights}"
            found[name] = functools.partial(
                check_faults, architecture, kits, fault, weights=weights
            )
    return found
