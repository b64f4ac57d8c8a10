import numpy as np
import pytest

from bench.candidates import Fixed
from bench.writer import OnnxWriter
from layoutc.ops import Accumulate, Gather, Reduce, Resample, Slice, TopK
from tests.kernels.harness import check_candidates
from tests.networks.small import filters
from tests.support import assert_matches_onnxruntime, normal

SHAPE = (2, 11, 6, 13)


def indices(extent, *shape):
    return np.random.default_rng(0).integers(extent, size=shape)


def test_gather_along_two_axes(target):
    places = indices(6, 2, 1, 5, 9), Fixed(indices(13, 1, 1, 1, 9))
    assert check_candidates(target, Gather((2, 3)), normal(*SHAPE), *places)


def test_gather_channels(target):
    assert check_candidates(target, Gather((1,)), normal(*SHAPE), Fixed(indices(11, 1, 19, 1, 1)))


@pytest.mark.parametrize("axis", [1, 3])
def test_resample(target, axis):
    tables = Fixed(indices(11, 17, 4)), Fixed(normal(17, 4))
    assert check_candidates(target, Resample(axis), normal(*SHAPE), *tables)


def test_broadcast(target):
    assert check_candidates(target, Slice((0,) * 4, (1, 0, 1, 0), SHAPE), normal(2, 1, 6, 1))


@pytest.mark.parametrize("op", [Accumulate(1, "sum"), Accumulate(3, "product")])
def test_running_totals(target, op):
    assert check_candidates(target, op, normal(*SHAPE))


@pytest.mark.parametrize("op", [TopK(1, 4, True), TopK(3, 13, False), TopK(2, 1, True)])
def test_top_k_with_ties_and_nan(target, op):
    data = np.round(normal(*SHAPE) * 2)
    data.flat[::41] = np.nan
    assert check_candidates(target, op, data, each=2)


@pytest.mark.parametrize(("kind", "dtype"), [("max", "i1"), ("min", "u8"), ("product", "i4")])
def test_integer_reductions(target, kind, dtype):
    assert check_candidates(
        target, Reduce((1,), kind), (indices(5, *SHAPE) - 2).astype(dtype), each=2
    )


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrence_is_a_loop_and_not_unrolled(target, op, gates):
    def launches(steps):
        net, hidden = OnnxWriter(), 37
        weights = (filters(2 * gates * hidden, n).reshape(2, -1, n) for n in (5, hidden))
        given = net.input("x", [steps, 3, 5]), *weights, "", np.int32([steps, 2, steps - 1])
        every, last = net.node(op, *given, results=2, hidden_size=hidden, direction="bidirectional")
        return len(
            assert_matches_onnxruntime(
                net.model({"y": every, "h": last}), target=target
            ).program.steps
        )

    assert launches(4) == launches(90)
