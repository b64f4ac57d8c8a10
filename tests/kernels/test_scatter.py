import numpy as np
import pytest

from layoutc.ops import Scatter, ScatterOverFill
from tests.kernels.harness import check_candidates
from tests.support import normal

SHAPE = (2, 19, 6, 13)


def indices(extent, *shape):
    return np.random.default_rng(0).integers(extent, size=shape)


def test_the_last_of_repeated_updates_wins_along_two_axes(target):
    places = indices(13, 2, 1, 9, 15), indices(6, 1, 1, 9, 1)
    operands = normal(*SHAPE), normal(2, 19, 9, 15), *places
    assert check_candidates(target, Scatter((3, 2)), *operands, each=2)


def test_indices_that_repeat_in_only_some_rows(target):
    places = np.argsort(normal(5, 300))[:, :200]
    places[3, 150] = places[3, 7]
    operands = normal(5, 300), normal(5, 200), places
    assert check_candidates(target, Scatter((1,), "add"), *operands)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [("max", "f4"), ("min", "i1"), ("mul", "i4"), ("add", "u8"), ("none", "?")],
)
def test_each_element_has_its_own_index(target, reduction, dtype):
    data, updates = (abs(normal(*x) * 3).round() for x in (SHAPE, (2, 30, 5, 11)))
    if dtype == "f4":
        data.flat[::37] = updates.flat[::41] = np.nan
    operands = data.astype(dtype), updates.astype(dtype), indices(19, *updates.shape)
    assert check_candidates(target, Scatter((1,), reduction), *operands)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_long_sequence_of_rows_with_repeats_over_a_fill(target, reduction):
    rows = np.random.default_rng(0).zipf(1.5, (200, 1)) % 23
    op = ScatterOverFill((0,), reduction, shape=(23, 5))
    assert check_candidates(target, op, np.float32([[2]]), normal(200, 5), rows, each=2)
