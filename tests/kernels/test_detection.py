"""The kernels on boxes, and the partition behind sizes that depend on data."""

import numpy as np
import pytest

from layoutc.ops import NonMaxSuppression, Partition, RoiAlign
from tests.kernels.harness import CPUS, check_candidates
from tests.support import normal


@pytest.mark.parametrize("shape", [(), (3, 11_003)])
def test_partition(target, shape):
    check_candidates(target, Partition(), np.asarray(normal(*shape) > 0.3))


def crowd(images, classes, count):
    """Boxes on a grid, so that overlaps meet thresholds exactly, and scores that tie."""
    corners = np.round(8 * normal(images, classes, count, 2))
    boxes = np.concatenate([corners, corners + np.round(5 + 2 * normal(count, 2))], -1)
    boxes[:, :, 3, 1], boxes[:, :, 4, 2] = np.nan, np.inf
    scores = np.round(4 * normal(images, 3, count))
    scores[scores == 1], scores[scores == 2], scores[0, 1] = np.nan, -np.inf, np.nan
    return boxes, scores


@pytest.mark.parametrize(
    ("op", "classes", "threshold"),
    [(NonMaxSuppression(270), 1, 0.25), (NonMaxSuppression(70, decay=0.99), 3, 0.75)],
)
def test_non_max_suppression(target, op, classes, threshold):
    check_candidates(target, op, *crowd(2, classes, 270), np.array(threshold, np.float32))


BOXES = np.array(
    [
        [1.3, 0.2, 7.5, 5.1],
        [-4, -3, 9, 30],  # over the edges
        [2, 2, 0, 0],
        [6, 5, -3, -2],
        [40, 1, 3, 3],  # outside
        [-900, -1, 1024, 7],  # with most samples left out
        [np.nan, 1, 2, 2],
        [1, 1, 2, np.nan],
    ],
    np.float32,
)


def check_roi_align(target, kind, samples, channels, each):
    op, data = RoiAlign(kind, (3, 2), samples), normal(2, channels, 7, 9) - 1
    check_candidates(target, op, data, BOXES, np.arange(len(BOXES)) % 2, each=each)


@pytest.mark.parametrize(("kind", "samples"), [("mean", 0), ("max", 2)])
def test_roi_align(target, kind, samples):
    check_roi_align(target, kind, samples, channels=20, each=2)


@pytest.mark.sweep
@pytest.mark.parametrize("target", CPUS)
@pytest.mark.parametrize(("kind", "samples"), [("mean", 3), ("max", 0)])
def test_every_layout_and_vector_width(target, kind, samples):
    check_roi_align(target, kind, samples, channels=150, each=16)
    check_candidates(target, NonMaxSuppression(300), *crowd(1, 3, 333), np.array(0.5, np.float32))
