"""The operators of object detectors."""

import functools

import numpy as np
import paddle
import pytest
import torchvision
from hypothesis import given, settings, strategies as st

import crossfx
from tests.support.kits import KITS
from tests.support.oracle import assert_matches_eager, assert_runs_like, runner

TORCH, PADDLE = sorted(KITS, key=lambda kit: kit.name != "torch")
ROUTES = ["reference", "compiled"]
seeds = st.integers(0, 2**32 - 1)


def boxes(rng, *shape, extent=12):
    """On a coarse grid, so that some touch, repeat or have no area."""
    corner = rng.integers(-2, 2 * extent, (*shape, 2))
    return np.concatenate(
        [corner, corner + rng.integers(0, 2 * extent, (*shape, 2))], -1
    ) / np.float32(2)


def scores(rng, *shape):
    """No two are equal, since an unstable sort would order those as it likes."""
    count = int(np.prod(shape))
    return rng.permutation(count).reshape(shape) / np.float32(count or 1)


def check(kit, model, make_inputs, route, dynamic=None):
    def inputs(seed):
        arrays = make_inputs(np.random.default_rng(seed))
        return tuple(kit.tensor(x.astype("float32") if x.dtype.kind == "f" else x) for x in arrays)

    run = runner(crossfx.trace(model, inputs(0), dynamic=dynamic), route)

    @settings(max_examples=15, deadline=None, derandomize=True, database=None)
    @given(seeds)
    def agrees(seed):
        assert_runs_like(run, model, *inputs(seed))

    agrees()


@pytest.mark.parametrize("route", ROUTES)
def test_nms(kit, route):
    def model(found, score, category):
        if kit is TORCH:
            grouped = torchvision.ops.batched_nms(found, score, category, 0.2)
            return found[torchvision.ops.nms(found, score, 0.25)], grouped
        nms = kit.lib.vision.ops.nms
        return (
            found[nms(found, 0.25, score)],
            nms(found),
            nms(found, 0.2, score, category, [0, 2], 3),
        )

    def make_inputs(rng):
        count = rng.integers(8, 40)
        return boxes(rng, count), scores(rng, count), np.arange(count) % 3

    check(kit, model, make_inputs, route, {i: {0: "n"} for i in range(3)})


@pytest.mark.parametrize("route", ROUTES)
def test_regions_of_interest(kit, route):
    def model(x, found, counts):
        if kit is TORCH:
            vision = torchvision.ops
            regions = (kit.concat([(kit.lib.arange(6) >= counts[0])[:, None].float(), found], 1),)
        else:
            vision, regions = kit.lib.vision.ops, (found, counts)
        align = functools.partial(vision.roi_align, x, *regions, (2, 3), 0.5)
        return (
            align(2, True),
            align(-1, False),
            align(-1, True),
            vision.roi_pool(x, *regions, (3, 2), 0.5),
        )

    def make_inputs(rng):
        first = rng.integers(7)
        counts = np.array([first, 6 - first], "int32")
        return rng.standard_normal((2, 3, rng.integers(2, 9), 7)), boxes(rng, 6), counts

    check(kit, model, make_inputs, route, {0: {2: "height"}})


def test_deformable_convolution(kit):
    def model(x, offset, weight, bias, mask):
        vision = torchvision.ops if kit is TORCH else kit.lib.vision.ops
        groups = {} if kit is TORCH else {"deformable_groups": 2, "groups": 2}
        return vision.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), mask=mask, **groups)

    shapes = (2, 4, 5, 6), (2, 24, 3, 5), (6, 2, 3, 2), (6,), (2, 12, 3, 5)
    assert_matches_eager(model, *(kit.randn(*shape) for shape in shapes), route="reference")


def test_batched_nms_on_either_side_of_its_switch():
    """Above a thousand boxes torchvision goes class by class, and below it shifts them apart."""

    def model(found, score, category):
        chosen = score > 0.5
        return torchvision.ops.batched_nms(found[chosen], score[chosen], category[chosen], 0.3)

    def make_inputs(rng):
        score = scores(rng, 1500) + rng.choice([-1, -0.4, 0.4])
        return boxes(rng, 1500, extent=40) - 20, score, rng.integers(0, 5, 1500)

    check(TORCH, model, make_inputs, "reference")


@pytest.mark.parametrize("route", ROUTES)
def test_multiclass_and_matrix_nms(route):
    def model(found, score, own_boxes, own_scores, counts):
        results = [
            paddle._C_ops.multiclass_nms3(found, score, None, 0.3, 6, 9, 0.3, True, 1.0, -1),
            paddle._C_ops.matrix_nms(found, score, 0.3, 8, 12, 0.2, False, 2.0, 0, True),
        ]
        if route == "reference":
            results += [
                paddle._C_ops.multiclass_nms3(found, score, None, 0.5, -1, -1, 0.2, False, 1.0, 1),
                paddle._C_ops.multiclass_nms3(
                    own_boxes, own_scores, counts, 0.2, 5, 7, 0.1, False, 1.0, 2
                ),
                paddle._C_ops.matrix_nms(found, score, 0.1, -1, -1, 0.3, True, 2.0, -1, False),
            ]
        return results

    def make_inputs(rng):
        batch, first = rng.integers(1, 4), rng.integers(11)
        shared = boxes(rng, batch, 20), scores(rng, batch, 3, 20) * rng.choice([0.05, 1, 1, 1])
        return (
            *shared,
            boxes(rng, 10, 3),
            scores(rng, 10, 3),
            np.array([first, 10 - first], "int32"),
        )

    check(PADDLE, model, make_inputs, route, {0: {0: "batch"}, 1: {0: "batch"}})


def test_legacy_kernels_take_names_and_values_in_turn():
    def call(name, *tensors, **options):
        return getattr(paddle._legacy_C_ops, name)(*tensors, *sum(options.items(), ()))

    def model(found, score, image):
        limits = {"keep_top_k": 9, "score_threshold": 0.3, "nms_top_k": 6}
        priors = {"min_sizes": [2.0], "max_sizes": [4.0], "aspect_ratios": [2.0], "flip": True}
        priors |= {"variances": [0.1, 0.1, 0.2, 0.2], "clip": True, "offset": 0.5}
        priors |= {"step_w": 0.0, "step_h": 0.0, "min_max_aspect_ratios_order": False}
        coding = {"code_type": "decode_center_size", "box_normalized": False, "axis": 0}
        return (
            call("multiclass_nms3", found, score, None, **limits),
            call("matrix_nms", found, score, **limits, post_threshold=0.2),
            call("prior_box", image[:, :, :2, :3], image, **priors),
            call("box_coder", found[0], None, found / 20, **coding),
        )

    def make_inputs(rng):
        return boxes(rng, 2, 20), scores(rng, 2, 3, 20), rng.random((1, 3, 8, 9))

    check(PADDLE, model, make_inputs, "reference")


@pytest.mark.parametrize("pixel_offset, route", [(False, "compiled"), (True, "reference")])
def test_proposals(pixel_offset, route):
    def model(*inputs):
        vision = paddle.vision.ops
        rois, chances, counts = vision.generate_proposals(
            *inputs, 20, 6, 0.4, 2.0, 1.0, pixel_offset, True
        )
        return (
            chances,
            counts,
            vision.distribute_fpn_proposals(rois, 2, 4, 3, 4, pixel_offset, counts),
        )

    def make_inputs(rng):
        sizes = np.array([[12, 15], rng.choice([[1, 1], [14, 9]])], "float32")
        deltas, variances = rng.standard_normal((2, 12, 3, 4)), rng.random((3, 4, 3, 4))
        return scores(rng, 2, 3, 3, 4), deltas, sizes, boxes(rng, 3, 4, 3), variances

    check(PADDLE, model, make_inputs, route)


@pytest.mark.parametrize("pool", [torchvision.ops.roi_align, torchvision.ops.roi_pool])
def test_a_box_that_is_not_finite_cannot_be_pooled(pool):
    x, regions = TORCH.randn(1, 2, 4, 4), TORCH.tensor(np.float32([[0, 0, 0, 2, 3]]))
    traced = crossfx.trace(lambda x, regions: pool(x, regions, 2), (x, regions))
    regions[0, 3] = np.inf
    with pytest.raises(crossfx.CrossfxError, match="not finite"):
        runner(traced, "reference")(x, regions)
