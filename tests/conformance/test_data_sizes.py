"""Sizes that depend on data."""

import pytest

import crossfx
from tests.support.oracle import assert_runs_like, runner

# None, one, some and all of the elements are positive.
DATA = (
    [-1.0, -2.0, -3.0, -4.0, -1.0, -6.0],
    [-1.0, 2.0, -3.0, -4.0, -5.0, -6.0],
    [3.0, -2.0, 3.0, 1.0, -5.0, 2.0],
    [1.0, 2.0, 2.0, 4.0, 5.0, 1.0],
)


def count(kit, x):
    return kit.cast(x > 0, "int64").sum()


def doubles_what_it_selects(kit, x):
    y = x * 1
    y[x > 0] = y[x > 0] * 2
    return y


def rows_where(kit, x):
    rows = kit.lib.stack([x, x * 2, x.abs()], 1)
    kept = rows[x > 0]
    return kept @ kit.ones(3, 2), kept[:, 1], kit.F.softmax(kept, -1), kept.T, kept.flatten()


def best_two(kit, x):
    kept = x[x > 0]
    some = kit.concat([kept, x[:1]], 0)
    return some.topk(min(2, some.shape[0]))[0], kept[:2], kept[1:], kept[-2:], kept.flip(0)


def split_by_counts(kit, x):
    first = count(kit, x)
    return x.split(kit.lib.stack([first, len(x) - first]).tolist())


PROGRAMS = {
    "mask": lambda kit, x: (x[x > 0].cos(), x[x > 0] + x.abs()[x > 0], x.masked_select(x < 0)),
    "mask of a matrix": lambda kit, x: (
        x.reshape([2, -1])[x.reshape([2, -1]) > 0],
        x.reshape([2, -1])[:, x[: len(x) // 2] > 0],
    ),
    "nonzero": lambda kit, x: (
        (x > 0).nonzero(),
        (x.reshape([2, -1]) > 0).nonzero(),
        x[kit.lib.where(x > 0)[0]],
    ),
    "write": doubles_what_it_selects,
    "rows": rows_where,
    "top-k and slices": best_two,
    "reductions": lambda kit, x: (x[x > 0].sum(), x[x > 0].cumsum(0), x[x > 0].argsort().sum()),
    "joined": lambda kit, x: kit.concat([x[x > 0], x, x[x < -2]], 0) * 2,
    "length": lambda kit, x: (
        x * len(x[x > 0]),
        kit.lib.arange(x[x > 0].shape[0]),
        kit.zeros(len(x[x > 0]) + 1, 2),
        kit.lib.ones_like(x[x > 0]),
    ),
    "returned length": lambda kit, x: (y := x[x > 0], len(y)),
    "unique": lambda kit, x: (
        kit.lib.unique(x, return_inverse=True, return_counts=True),
        kit.lib.unique_consecutive(x, return_counts=True),
    ),
    "bincount": lambda kit, x: (
        kit.cast(x.abs(), "int64").bincount(),
        kit.cast(x.abs(), "int64").bincount(x, minlength=5),
    ),
    "repeats": lambda kit, x: x.repeat_interleave(kit.cast(x.clip(min=0), "int64")),
    "item as a scalar": lambda kit, x: (
        x * x.max().item(),
        x / float(x.abs().sum()) + int(x[0]),
        kit.lib.full([2], x[1].item() ** 2),
        x.clip(max=max(x[0].item(), 0.5)),
        x[int(x[0]) % 3] - x[x.argmin().item() - 1],
    ),
    "item as a size": lambda kit, x: (
        x[: count(kit, x).item()],
        x[int(count(kit, x)) :],
        kit.zeros(count(kit, x).item() + 1, 2),
        kit.lib.arange(int(x.abs().max())),
        x.topk(max(count(kit, x).item(), 1))[0],
    ),
    "tensor as a size": lambda kit, x: (x[: count(kit, x)], kit.lib.arange(count(kit, x))),
    "split": split_by_counts,
}


def traced_on(kit, program, **options):
    def model(x):
        return program(kit, x)

    return model, crossfx.trace(model, kit.ones(6), **options)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_size_follows_the_data(kit, name):
    model, traced = traced_on(kit, PROGRAMS[name])
    for run in (runner(traced, "reference"), traced.module()):
        for data in DATA:
            assert_runs_like(run, model, kit.tensor(data))


@pytest.mark.parametrize("name", ["mask", "write", "top-k and slices", "unique", "item as a size"])
def test_beside_a_named_size(kit, name):
    model, traced = traced_on(kit, PROGRAMS[name], dynamic={0: {0: "n"}})
    run = runner(traced, "reference")
    for data in DATA:
        assert_runs_like(run, model, kit.tensor(data[1:]))


def test_compiled_saved_and_exported(kit, tmp_path):
    model, traced = traced_on(kit, lambda kit, x: (rows_where(kit, x), best_two(kit, x)))
    traced.save(tmp_path / "model.crossfx")
    crossfx.compile(crossfx.load(tmp_path / "model.crossfx")).export(tmp_path / "model.so")
    run = crossfx.load(tmp_path / "model.so")
    for data in DATA:
        assert_runs_like(run, model, kit.tensor(data))


CHECKED = {
    "largest": (lambda kit, x: x[x > 0].max(), DATA[1], DATA[0]),
    "first": (lambda kit, x: x[x > 0][0], DATA[1], DATA[0]),
    "pairs": (lambda kit, x: x[x > 0].reshape([-1, 2]), DATA[2], DATA[1]),
    "a fixed number": (lambda kit, x: x[x > 0] * kit.of(1.0, 2.0, 3.0, 4.0), DATA[2], DATA[3]),
    "negative": (lambda kit, x: kit.lib.zeros([int(x[0])]), DATA[2], DATA[0]),
    "the only one": (lambda kit, x: x * (x > 0).nonzero().item(), DATA[1], DATA[2]),
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_requirement_is_checked_at_each_call(kit, name):
    program, good, bad = CHECKED[name]
    model, traced = traced_on(kit, program)
    run = runner(traced, "reference")
    assert_runs_like(run, model, kit.tensor(good))
    with pytest.raises(crossfx.CrossfxError, match=r"test_data_sizes\.py"):
        run(kit.tensor(bad))


def unless_empty(kit, x):
    kept = x[x > 0]
    return kept * 2 if len(kept) > 0 else x


def squeezed(kit, x):
    found = (x > 0).nonzero().squeeze()
    return found.unsqueeze(0) if found.ndim == 0 else found


@pytest.mark.parametrize(("program", "unusual"), [(unless_empty, DATA[0]), (squeezed, DATA[1])])
def test_the_usual_way_of_a_branch_is_taken_and_checked(kit, program, unusual):
    model, traced = traced_on(kit, program)
    for run in (runner(traced, "reference"), traced.module()):
        assert_runs_like(run, model, kit.tensor(DATA[2]))
        with pytest.raises(crossfx.CrossfxError, match="Run the model eagerly"):
            run(kit.tensor(unusual))


def test_a_cond_can_branch_on_an_empty_selection(kit):
    def largest(kit, x):
        return kit.cond((x > 0).any(), lambda: x[x > 0].max(), lambda: x.sum())

    run = runner(traced_on(kit, largest)[1], "reference")
    assert [run(kit.tensor(data)).item() for data in DATA[:2]] == [-17, 2]


def swallowed(kit, x):
    try:
        return x * {2: 3.0}[len(x[x > 0])]
    except Exception:
        return x


@pytest.mark.parametrize(
    "program",
    [
        lambda kit, x: x if len(x[x > 0]) > 2 else -x,
        lambda kit, x: x if x[x > 0].shape[0] == 2 else -x,
        lambda kit, x: x if x.max().item() > 0 else -x,
        lambda kit, x: x if kit.tensor(x[x > 0].shape)[0] > 2 else -x,
        lambda kit, x: [element for element in x[x > 0]],  # noqa: C416
        lambda kit, x: x[x > 0].tolist(),
        lambda kit, x: x * {"2": 3.0}.get(str(len(x[x > 0])), 1.0),
        swallowed,
    ],
)
def test_python_cannot_have_such_a_size(kit, program):
    with pytest.raises(crossfx.CrossfxError, match=r"(?s)data.*test_data_sizes\.py"):
        traced_on(kit, program)


def test_a_returned_number_must_be_an_axis(kit):
    model, traced = traced_on(kit, lambda kit, x: (x * 2, len(x[x > 0])))
    assert_runs_like(traced.module(), model, kit.tensor(DATA[2]))
    with pytest.raises(crossfx.CrossfxError, match="Return it as a tensor"):
        _ = traced.canonical
