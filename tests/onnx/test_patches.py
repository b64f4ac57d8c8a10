"""Col2Im and DeformConv."""

import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.onnx.ranged import check, model_of
from tests.support import normal


def check_by_onnx(load, build, feeds):
    evaluator = ReferenceEvaluator(model_of(build, feeds)[0])
    check(load, build, *feeds, reference=lambda **x: evaluator.run(None, x)[0])


def positions(extents, sizes, strides, dilations, pads):
    padded = np.add(extents, pads[: len(sizes)]) + pads[len(sizes) :]
    return ((padded - np.multiply(dilations, np.subtract(sizes, 1)) - 1) // strides + 1).tolist()


@pytest.mark.parametrize(
    ("sizes", "window"),
    [
        ([3, 5], {"strides": [2, 3], "dilations": [1, 1], "pads": [1, 0, 2, 3]}),
        ([2, 3], {"strides": [3, 2], "dilations": [1, 2], "pads": [0, 2, 0, 1]}),
        ([2, 1, 2], {"strides": [1, 2, 2], "dilations": [3, 1, 3], "pads": [0, 1, 1, 1, 0, 0]}),
    ],
)
@pytest.mark.parametrize("images", [[(2, 7, 9, 5)], [(1, 5, 11, 4), (3, 8, 6, 4)]])
def test_columns_add_up_to_an_image(load, sizes, window, images):
    def build(net, columns, like):
        return net.Col2Im(columns, net.Shape(like), np.int64(sizes), **window)

    def feed(batch, *extents):
        extents = extents[: len(sizes)]
        count = math.prod(positions(extents, sizes, **window))
        columns = normal(batch, 3 * math.prod(sizes), count)
        columns.flat[0] = np.inf
        return {"columns": columns, "like": normal(*extents)}

    check_by_onnx(load, build, [feed(*x) for x in images])


@pytest.mark.parametrize(("group", "offset_group", "is_masked"), [(1, 1, False), (2, 3, True)])
@pytest.mark.parametrize("images", [[(2, 5, 4)], [(1, 4, 6), (2, 7, 3)]])
def test_deformed_taps_fall_between_pixels_and_outside(
    load, group, offset_group, is_masked, images
):
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}

    def build(net, x, offsets, mask):
        optional = (normal(4), mask) if is_masked else ()
        groups = {"group": group, "offset_group": offset_group}
        return net.DeformConv(
            x, normal(4, 6 // group, 3, 2), offsets, *optional, **groups, **window
        )

    def feed(batch, *extents):
        counts = positions(extents, [3, 2], **window)
        offsets, mask = (normal(batch, offset_group * n, *counts) for n in (12, 6))
        return {"x": normal(batch, 6, *extents), "offsets": 2 * offsets, "mask": mask}

    check_by_onnx(load, build, [feed(*x) for x in images])
