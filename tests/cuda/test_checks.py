"""The stand-in's own checks: a kernel with a fault planted in its source must fail."""

import re

import pytest

from bench.candidates import Fixed
from layoutc import LayoutcError
from layoutc.codegen.cuda.emit import emitter
from layoutc.ir import Layout
from layoutc.ops import Softmax
from tests.cuda.test_products import channels_last, rescheduled
from tests.kernels.harness import check_candidates
from tests.kernels.test_contractions import conv
from tests.support import normal

BARRIER = r"__syncthreads\(\);"


def convolution(name, **schedule):
    def choose(candidates):
        return [rescheduled(channels_last(candidates, name)[0], **schedule)]

    return choose, conv(pad=(1, 1)), normal(1, 32, 9, 8), Fixed(normal(40, 32, 3, 3))


# Each has barriers of its own, and the convolutions also those of a dimshuffle on either side.
KERNELS = {
    "implicit_gemm": convolution(
        "implicit_gemm", tile_m=128, tile_n=128, warps_m=4, warps_n=2, split_k=1
    ),
    "fused winograd": convolution("fused_winograd"),
    "softmax": (
        lambda candidates: [c for c in candidates if c.inputs[0] == Layout.plain(2)],
        Softmax((1,)),
        normal(40, 300),
    ),
}


@pytest.fixture
def verdict(cuda, driver, monkeypatch):
    """Runs a kernel with one match of a pattern replaced. Gives the objection, if it matched."""
    intact = emitter.module_source

    def run(kernel, pattern, replacement, number=0):
        planted = []

        def damaged(symbols):
            source = intact(symbols)
            planted.extend(list(re.finditer(pattern, source))[number : number + 1])
            if not planted:
                return source
            (match,) = planted
            return source[: match.start()] + match.expand(replacement) + source[match.end() :]

        monkeypatch.setattr(emitter, "module_source", damaged)
        choose, *call = KERNELS[kernel]
        try:
            check_candidates(cuda(), *call, choose=choose)
        except LayoutcError:
            return driver.take_errors()
        return "it passed" if planted else None

    return run


@pytest.mark.parametrize(
    ("kernel", "barriers"), [("implicit_gemm", 5), ("fused winograd", 5), ("softmax", 2)]
)
def test_every_barrier_is_needed(verdict, kernel, barriers):
    deleted = 0
    while objection := verdict(kernel, BARRIER, "", deleted):
        assert re.search("a race in shared memory|uninitialised shared memory", objection), deleted
        deleted += 1
    assert deleted >= barriers


@pytest.mark.parametrize(
    ("pattern", "replacement", "objection"),
    [
        (r"lc_cp_async_wait\(1\)", "lc_cp_async_wait(2)", "a race in shared memory"),
        (r"(lc_cp_async16\(\(&\(shared\w*\[)", r"\g<1>1 + ", "misaligned"),
        (r"(lc_cp_async16\(\(&\(shared\w*\[)", r"\g<1>90000 + ", "out of bounds in shared memory"),
        (r"(\(&\(input1\[)", r"\g<1>400000 + ", "out of bounds in global memory"),
        (r"(lc_store16\(\(&\(output0\[)", r"\g<1>4 + ", "uninitialised global memory"),
        (r" lc_kernel1\(.*\{", r"\g<0> __nanosleep(1);", "does not know"),
    ],
)
def test_a_planted_fault_is_named(verdict, pattern, replacement, objection):
    assert objection in verdict("implicit_gemm", pattern, replacement)


def test_a_shifted_index_within_bounds_gives_a_wrong_answer(verdict):
    with pytest.raises(AssertionError):
        verdict("softmax", r"(= input0\[)", r"\g<1>1 ^ ", number=2)
