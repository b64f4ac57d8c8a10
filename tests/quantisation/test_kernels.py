"""Integer sums are exact, by every kernel and at the ends of their ranges."""

from dataclasses import replace

import numpy as np
import pytest

from bench.candidates import Fixed, sampled
from layoutc.ir import Arg, call
from layoutc.ir.types import TOLERANCES
from layoutc.ops import Conv, IntegerConv, IntegerMatMul, MatMul, NarrowMatMul, Pool, Window
from layoutc.ops.integer_winograd import IntegerWinogradWeights
from layoutc.ops.outliers import SplitOutliers, as_words, count_blocks, split, with_outliers
from tests.kernels.harness import check_candidates, names
from tests.quantisation.targets import BF16, HOST, INTEGER_CPUS
from tests.support import normal

PLAIN = IntegerConv((1, 1), ((1, 1), (1, 1)), (1, 1), zero=255)
PRODUCTS = {
    "3x3": (PLAIN, (2, 12, 9, 11), (21, 12, 3, 3)),
    "stem": (IntegerConv((2, 2), ((3, 2), (2, 3)), (1, 1), zero=7), (1, 3, 17, 13), (16, 3, 5, 5)),
    "pointwise": (
        IntegerConv((1, 1), ((0, 0), (0, 0)), (1, 1), zero=0),
        (1, 40, 5, 7),
        (35, 40, 1, 1),
    ),
    "dilated, in 1-D": (IntegerConv((1,), ((2, 2),), (2,), zero=9), (2, 16, 23), (8, 16, 3)),
    "groups": (replace(PLAIN, groups=3), (1, 12, 6, 7), (15, 4, 3, 3)),
    "depthwise": (replace(PLAIN, groups=19), (1, 19, 9, 10), (19, 1, 3, 3)),
    "dense": (IntegerMatMul(zero=2), (2, 7, 131), (1, 131, 37)),
    "one row": (IntegerMatMul(), (1, 2048), (2048, 24)),
}
QUICK = "3x3", "dense"


def extremes(shape, dtype, seed=0):
    """Mostly the ends of the range, in runs, so that neighbouring products all pull one way."""
    random, limits = np.random.default_rng([seed, *shape]), np.iinfo(dtype)
    low, high = max(limits.min, -255), min(limits.max, 255)
    values = np.where(random.random(shape) < 0.8, high, random.integers(low, high + 1, shape))
    values[::2] = np.where(random.random(values[::2].shape) < 0.8, low, values[::2])
    return values.astype(dtype)


def operands(name, data=np.uint8, weights=np.int8):
    op, data_shape, weights_shape = PRODUCTS[name]
    if data is np.int8 and isinstance(op, IntegerConv):
        op = replace(op, zero=op.padding - 128)
    levels = extremes(data_shape, data)[::-1] if data_shape[0] > 1 else ~extremes(data_shape, data)
    return op, np.ascontiguousarray(levels), Fixed(extremes(weights_shape, weights))


def cases(*others):
    marks = {name: [pytest.mark.sweep] * (name not in (*QUICK, *others)) for name in PRODUCTS}
    return [pytest.param(name, marks=own) for name, own in marks.items()]


@pytest.mark.parametrize("name", cases("groups", "depthwise"))
def test_on_this_cpu(name):
    check_candidates(INTEGER_CPUS["host"], *operands(name), each=2)


@pytest.mark.parametrize("name", cases())
@pytest.mark.parametrize(
    ("cpu", "wanted"), [("plain", "int16"), ("vnni", "int8"), ("dotprod", "int8")]
)
def test_with_the_instructions_of_other_cpus(cpu, wanted, name):
    data = np.int8 if cpu == "dotprod" else np.uint8
    algorithms = check_candidates(INTEGER_CPUS[cpu], *operands(name, data), each=1)
    assert wanted in names(algorithms) or name == "depthwise"


@pytest.mark.skipif(HOST.architecture != "x86_64" or HOST.lanes < 8, reason="it needs AVX2")
@pytest.mark.parametrize("spread", [1, 30, 60])
@pytest.mark.parametrize("name", ["3x3", "pointwise"])
def test_16_bit_sums_never_saturate(name, spread):
    """From no outliers to many, on data that is all 255."""
    op, data, weights = operands(name)
    weights = np.clip(normal(*weights.array.shape) * spread, -128, 127).astype(np.int8)

    def choose(offers):
        return sampled(1)([x for x in offers if x.algorithm.name == "maddubs"])

    target = INTEGER_CPUS["host without extensions"]
    check_candidates(target, op, np.full_like(data, 255), Fixed(weights), choose=choose)


@pytest.mark.parametrize("name", cases())
@pytest.mark.parametrize("arch", ["sm_80", "sm_75"])
def test_on_cuda(cuda, arch, name):
    algorithms = check_candidates(cuda(arch=arch), *operands(name), each=2)
    assert "int8" in names(algorithms) or name == "depthwise"


def test_weights_of_nine_bits(target):
    assert "int16" in names(check_candidates(target, *operands("3x3", weights=np.int16), each=1))


def test_the_epilogue_requantises(target):
    op, data, weights = operands("pointwise")
    level = call("f32", Arg(0)) * Arg(1) + call("f32", Arg(2))
    scales = np.full((1, 35, 1, 1), 2.0**-13, np.float32)
    residual = extremes((1, 35, 5, 7), np.uint8)
    op = replace(op, epilogue=call("saturate_u8", level))
    check_candidates(target, op, data, weights, Fixed(scales), residual, each=2)


def test_max_pooling_of_bytes(target):
    pool = Pool.spatial("max", [Window(3, 2, pads=(1, 1))] * 2)
    check_candidates(target, pool, extremes((2, 19, 9, 13), np.int8))


@pytest.mark.parametrize(("channels", "tiles"), [(112, {2, 4}), (116, {2})])
def test_winograd_is_offered_only_while_its_sums_fit(channels, tiles):
    """F(4×4) has 26 bits, and the largest sum that it is offered for comes out right."""
    data, weights = np.full((1, channels, 6, 6), 255, np.uint8), np.full((8, channels, 3, 3), -128)

    def choose(offers):
        return sampled(1)([x for x in offers if "winograd" in x.algorithm.name])

    target = INTEGER_CPUS["host"]
    algorithms = check_candidates(
        target, PLAIN, data, Fixed(weights.astype(np.int8)), choose=choose
    )
    assert {dict(x.parameters)["tile"] for x in algorithms} == tiles


@pytest.mark.parametrize("tile", [2, 4])
def test_winograd_s_transforms_stay_within_int16(tile):
    matrices = IntegerWinogradWeights(tile).matrices
    weights, data = (np.array(x, np.float64) for x in (matrices.weights, matrices.input))
    assert np.abs(np.kron(weights, weights)).sum(1).max() * 128 < 2**15
    assert np.abs(np.kron(data, data)).sum(1).max() * 255 < 2**15


@pytest.mark.parametrize("depth", [1, 2])
def test_outliers_and_the_rest_make_the_weights(depth):
    weights, axes = extremes((21, 7, 3, 3), np.int8), (0, (2, 3, 1))
    safe, *rest = split(as_words(weights, *axes), depth)
    pairs = safe.reshape(21, -1, depth, 2, 2).astype(int)
    assert max(np.maximum(x, 0).sum((2, 4)).max() for x in (pairs, -pairs)) <= 128
    op = SplitOutliers(*axes, depth, 8, sum(count_blocks(x.any(-1), 8) for x in rest))
    safe, *outliers = op.evaluate([weights], ())
    np.testing.assert_array_equal(with_outliers(safe, *axes, *outliers), weights)


@pytest.mark.parametrize("name", ["3x3", "dense", *cases()[1:4], cases()[-1]])
def test_binary_products_with_zeros_in_the_data(target, name):
    op, data_shape, weights_shape = PRODUCTS[name]
    op = replace(op, binary=True, **({"zero": 0} if isinstance(op, IntegerConv) else {}))
    data = np.sign(np.rint(normal(*data_shape))).astype(np.int8)
    weights = np.where(normal(*weights_shape) < 0, -1, 1).astype(np.int8)
    assert "binary" in names(check_candidates(target, op, data, Fixed(weights), each=2))


@pytest.mark.parametrize("sign", [1, -1])
def test_binary_counts_do_not_overflow_where_all_agree(target, sign):
    op, ones = replace(PLAIN, zero=0, binary=True), np.ones((70, 256, 3, 3), np.int8)

    def choose(offers):
        return [x for x in offers if x.algorithm.name == "binary"][:1]

    check_candidates(target, op, ones[:1] * np.int8(sign), Fixed(ones), choose=choose)


@pytest.mark.parametrize(
    ("op", "data", "weights"),
    [
        (Conv((2, 1), ((1, 1), (1, 1)), (1, 1)), (2, 7, 9, 11), (21, 7, 3, 3)),
        (MatMul(), (2, 7, 66), (1, 66, 37)),
    ],
)
def test_bfloat16(op, data, weights):
    def choose(offers):
        own = [x for x in offers if x.algorithm.name == "bf16"]
        return [
            *sampled(2)(own),
            next(x for x in own if x.inputs[0].storage and x.outputs[0].storage),
        ]

    operands = normal(*data), Fixed(normal(*weights))
    check_candidates(BF16, op, *operands, choose=choose, tolerance=TOLERANCES["bf16"] / 8)


@pytest.mark.parametrize(("bits", "rows"), [(4, 1), (4, 40), (8, 3)])
def test_narrow_weights(bits, rows):
    levels = np.random.default_rng(0).integers(0, 2**bits, (96, 37)).astype(np.uint8)
    constants = map(Fixed, (levels, normal(3, 37), normal(3, 37, seed=1)))
    check_candidates(INTEGER_CPUS["host"], NarrowMatMul(bits), normal(rows, 96), *constants)
