"""Fused attention on CUDA: the kernel against the interpreter, and the models that must get it."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc.compiler import Compiler
from layoutc.ir import Algorithm, Arg, Builder, DType, call, from_text, interpret, to_text
from layoutc.ops import Attention, Dimshuffle, Reshape, Slice
from layoutc.ops.strided import StridedView
from layoutc.passes.selection import Choices
from tests.cuda.test_sizes import encoder
from tests.kernels.harness import check_candidates
from tests.library import test_caches
from tests.onnx.microsoft import test_group_query
from tests.support import assert_matches, compiled, normal, random_inputs

SWEEP = pytest.mark.sweep
MIXED = {"fp16": True, "bf16": "bf16"}
HALVES = {"fp16": DType.f16, "bf16": DType.bf16}
OTHERS = [("tf32", "sm_80"), ("bf16", "sm_80"), ("fp16", "sm_75"), ("fp32", "sm_75")]
EVERYWHERE = [("fp32", "sm_80"), ("fp16", "sm_80"), *OTHERS]
MOSTLY_SWEPT = [*EVERYWHERE[:2], *(pytest.param(*x, marks=SWEEP) for x in OTHERS)]

pytestmark = pytest.mark.filterwarnings("ignore:.*(not compiled in|cannot change|invalid value)")


def stored(precision, *arrays):
    """Callers cannot pass bfloat16, so that comes as float32, and the kernel rounds it."""
    rounded = [x.astype(HALVES.get(precision, DType.f32).numpy) for x in arrays]
    return [x.astype(np.float32) for x in rounded] if precision == "bf16" else rounded


def schedules(*changes, rounds):
    """Chooses the cheapest candidate that converts no input, with each of these changes."""

    def choose(candidates):
        direct = [c for c in candidates if all(layout.is_plain for layout in c.inputs)]
        best = min(direct or candidates, key=lambda candidate: candidate.cost)
        parameters = (dict(best.algorithm.parameters, rounds=rounds) | change for change in changes)
        return [replace(best, algorithm=Algorithm("attention", (*x.items(),))) for x in parameters]

    return choose


def check(target, precision, op, operands, *changes, keys_are_rows=True):
    """The keys come as [..., N, K], or else as [..., K, N]."""
    views = [StridedView.whole(x.shape) for x in operands]
    if keys_are_rows:
        *batch, n, k = range(operands[1].ndim)
        views[1] = views[1].then(Dimshuffle((*batch, k, n)))
    op = replace(op, mixed=MIXED.get(precision, False), views=tuple(x.fields for x in views))
    choose = schedules(*changes, rounds=int(precision in HALVES))
    check_candidates(target, op, *operands, choose=choose, tolerance=TOLERANCES[precision])


WHOLE = {"tile_m": 64, "tile_n": 32, "warps": 2, "split_keys": 8192}
SPLIT = {"tile_m": 64, "tile_n": 32, "warps": 4, "split_keys": 32}


@pytest.mark.parametrize(("precision", "arch"), MOSTLY_SWEPT)
def test_infinities_and_nan_end_as_in_the_plain_graph(cuda, precision, arch):
    """On sizes that divide nothing, with keys that the heads share."""
    queries, keys, values = normal(2, 21, 15), normal(1, 77, 15), normal(2, 77, 19)
    mask = np.where(normal(1, 21, 77) > 0, 0, -np.inf).astype(np.float32)
    mask[0, 0] = -np.inf
    mask[0, 1, :70], mask[0, 1, 70:] = -np.inf, 0  # whole tiles and splits that see nothing
    mask[0, 2] = np.finfo(np.float32).min
    mask[0, 3, 40], mask[0, 4, 5], mask[0, 5, 76] = np.nan, np.inf, 1e30
    queries[1, 7, 3], values[0, 50, 2], values[1, 9, 4] = np.nan, np.inf, np.nan
    operands = *stored(precision, queries, keys, values), mask
    check(cuda(precision, arch), precision, Attention(Arg(0) / 3 + Arg(1)), operands, WHOLE, SPLIT)


@SWEEP
@pytest.mark.parametrize(("precision", "arch"), EVERYWHERE)
def test_a_row_that_sees_nothing_may_give_zeros(cuda, precision, arch):
    queries, keys, values = normal(2, 9, 16), normal(2, 72, 16), normal(2, 72, 16, seed=1)
    seen = normal(2, 9, 72) > 0
    seen[:, 0], queries[0, 1, 0], queries[0, 2, 0], values[1, 3, 3] = False, np.nan, np.inf, np.inf
    op = Attention(call("select", Arg(1), Arg(0) * 0.25, -np.inf), zeroes_nan=True)
    operands = *stored(precision, queries, keys, values), seen
    check(cuda(precision, arch), precision, op, operands, WHOLE, SPLIT)


@SWEEP
@pytest.mark.parametrize(("precision", "arch"), EVERYWHERE)
def test_huge_scores_and_infinite_keys(cuda, precision, arch):
    """An infinite key must not meet the zeros that fill up a head."""
    queries = np.full((1, 5, 24), 2.0**15, np.float32)
    keys = np.outer(np.arange(50), np.full(24, 2.0**9))[None].astype(np.float32)
    keys[0, 20, 16:] = -np.inf
    operands = stored(precision, queries, keys, normal(1, 50, 8))
    check(cuda(precision, arch), precision, Attention(Arg(0) * 0.3), operands, WHOLE, SPLIT)


@SWEEP
@pytest.mark.parametrize(("precision", "arch"), EVERYWHERE)
@pytest.mark.parametrize(("head", "width"), [(1, 1), (20, 36), (80, 80), (128, 128), (256, 264)])
def test_head_sizes(cuda, precision, arch, head, width):
    if (precision, arch, head) == ("fp32", "sm_75", 256):
        head = 192  # which is all that 64 KB hold
    operands = normal(2, 37, head), normal(2, 70, head), normal(2, 70, width, seed=1)
    op, operands = Attention(Arg(0) * head**-0.5), stored(precision, *operands)
    check(cuda(precision, arch), precision, op, operands, {"split_keys": 8192}, {"split_keys": 32})


@SWEEP
@pytest.mark.parametrize(("precision", "arch"), EVERYWHERE)
@pytest.mark.parametrize("n", [72, 69])
def test_keys_that_lie_side_by_side(cuda, precision, arch, n):
    operands = stored(precision, normal(2, 37, 40), normal(2, 40, n), normal(2, n, 24))
    op = Attention(Arg(0) * 0.2)
    check(cuda(precision, arch), precision, op, operands, WHOLE, SPLIT, keys_are_rows=False)


@SWEEP
@pytest.mark.parametrize(("precision", "arch"), EVERYWHERE)
def test_every_schedule_that_tuning_tries(cuda, precision, arch):
    """In a library of halves, operands in float32 are either rounded or multiplied as they are."""
    target, builder = cuda(precision, arch), Builder()
    operands = normal(1, 2, 70, 32), normal(1, 2, 32, 152), normal(1, 2, 152, 32)
    op = Attention(Arg(0) * 0.2, mixed=MIXED.get(precision, False))
    node = builder.node(op, [builder.input(f"x{at}", x.shape) for at, x in enumerate(operands)])
    offered = target.kernels.candidates(node, Choices(breadth=6))
    chosen = list({candidate.algorithm: candidate for candidate in offered}.values())
    assert len(chosen) >= 6
    tolerance = TOLERANCES[precision]
    check_candidates(target, op, *operands, choose=lambda _: chosen, tolerance=tolerance)


@SWEEP
def test_a_long_sum_does_not_drift(cuda):
    """In one float32 accumulator, 100,000 equal terms would go past the tolerance."""
    n = 100_000
    operands = [np.full(x, 0.1, np.float32) for x in ((1, 1, 4), (1, n, 4), (1, n, 4))]
    check(cuda(), "fp32", Attention(Arg(0)), operands, {"split_keys": 8192})


@SWEEP
@pytest.mark.parametrize(("precision", "arch"), [x for x in EVERYWHERE if "bf16" not in x])
def test_accesses_coalesce_and_no_banks_conflict(cuda, driver, precision, arch):
    operands = stored(precision, normal(2, 70, 64), normal(2, 77, 64), normal(2, 77, 64, seed=1))
    op = Attention(Arg(0) / 8, output_epilogue=call(str(HALVES.get(precision, DType.f32)), Arg(0)))
    driver.take_launches()
    with driver.configured(counts=1):
        check(cuda(precision, arch), precision, op, operands, WHOLE, WHOLE | {"warps": 4})
    for counts in driver.take_launches():
        assert counts.asked_bytes == counts.moved_bytes
        assert counts.shared_passes == counts.ideal_shared_passes


def vit_block(batch, tokens, heads, size):
    """Attention as PyTorch exports timm's: one projection, and a scale on queries and on keys."""
    net, width = OnnxWriter(), heads * size
    x = net.input("x", [batch, tokens, width])
    weights = [normal(width, n * width) / np.float32(width**0.5) for n in (3, 1)]
    fused = net.Reshape(net.MatMul(x, weights[0]), np.int64([0, 0, 3, heads, size]))
    parts = net.node("Split", net.Transpose(fused, perm=[2, 0, 3, 1, 4]), results=3, axis=0)
    q, k, v = (net.Squeeze(part, np.int64([0])) for part in parts)
    q, k = (net.Mul(y, np.float32(size**-0.25)) for y in (q, net.Transpose(k, perm=[0, 1, 3, 2])))
    mixed = net.Transpose(net.MatMul(net.Softmax(net.MatMul(q, k)), v), perm=[0, 2, 1, 3])
    return net.model({"y": net.MatMul(net.Reshape(mixed, np.int64([0, 0, width])), weights[1])})


def planned(graph, target):
    program = Compiler(target).program(graph)
    return program, [step.node.algorithm.name for step in program.steps]


@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.parametrize(("precision", "arch"), MOSTLY_SWEPT)
def test_vit_reads_its_projection_in_place_and_keeps_no_scores(cuda, precision, arch, batch):
    program, steps = planned(layoutc.read(vit_block(batch, 197, 12, 64)), cuda(precision, arch))
    assert steps[steps.index("dense") :] == ["dense", "attention", "dense"]
    assert not [node for node in program.nodes if node.types[0].shape[-2:] == (197, 197)]


def test_memory_grows_with_the_length_and_not_with_its_square(cuda):
    program, _ = planned(layoutc.read(vit_block(1, 8192, 4, 32)), cuda("fp16"))
    assert program.arena_bytes < 8192 * 8192 // 4


@pytest.mark.parametrize(
    ("precision", "arch"),
    [x if x == ("fp16", "sm_80") else pytest.param(*x, marks=SWEEP) for x in EVERYWHERE],
)
def test_a_fused_projection_at_run_time_sizes(cuda, precision, arch):
    source = vit_block("batch", "tokens", 2, 16)
    graph = layoutc.read(source, shapes={"batch": (1, 3), "tokens": (1, 300)})
    result, reference = compiled(graph, cuda(precision, arch)), OnnxRuntime(source)
    assert "attention" in result.algorithms
    for shape in ((1, 1), (3, 33), (1, 150), (1, 150)):
        inputs = {"x": normal(*shape, 32)}
        assert_matches(result.model.run(inputs), reference.run(inputs), TOLERANCES[precision])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_bert_and_grouped_queries_get_it(cuda, precision):
    bert = layoutc.read(encoder(), shapes={"batch": (1, 4), "length": (1, 64)})
    grouped = test_group_query.attention(test_group_query.PACKED, softcap=2.0).read()
    for graph in (bert, grouped):
        selected = Compiler(target := cuda(precision)).optimised(graph, Compiler(target).select)
        assert [node.op.mnemonic for node in selected.nodes].count("attention") == 1
        assert to_text(from_text(text := to_text(selected, weights := {}), weights)) == text


@SWEEP
@pytest.mark.parametrize(("precision", "arch"), EVERYWHERE)
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_kept_cache_is_read_in_place(cuda, tmp_path, precision, arch, repeats):
    source = test_caches.attention(repeats)
    model, program = test_caches.built(source, cuda(precision, arch), tmp_path / "model.so")
    assert [x.algorithm.name for x in test_caches.cache_readers(program)] == ["attention"]
    steps = [(0, 9), (9, 1), (10, 9), (19, 9), (28, 9), (37, 1), (4, 2), (0, 1)]
    test_caches.check(model, source, 2 * repeats, steps, TOLERANCES[precision])


def test_a_guard_against_nan_after_the_softmax_is_covered(cuda):
    net = OnnxWriter()
    q, k, seen = net.input("q", [2, 9, 8]), net.input("k", [2, 8, 7]), normal(1, 9, 7) > 1
    weights = net.Softmax(net.Where(seen, net.MatMul(q, k), np.float32(-np.inf)))
    weights = net.Where(net.IsNaN(weights), np.float32(0), weights)
    graph = layoutc.read(net.model({"y": net.MatMul(weights, net.input("v", [2, 7, 5]))}))
    compiler, inputs = Compiler(cuda("fp16")), random_inputs(graph)
    selected = compiler.optimised(graph, compiler.select)
    assert [node.op.zeroes_nan for node in selected.nodes if node.algorithm] == [True]
    assert_matches(interpret(selected, inputs), interpret(graph, inputs))


def test_weights_that_are_returned_are_computed(cuda):
    net = OnnxWriter()
    weights = net.Softmax(net.MatMul(net.input("q", [2, 9, 8]), net.input("k", [2, 8, 7])))
    source = net.model({"y": net.MatMul(weights, net.input("v", [2, 7, 5])), "weights": weights})
    assert "attention" not in planned(layoutc.read(source), cuda())[1]


@pytest.mark.parametrize(
    ("moves", "is_view"),
    [
        (
            [Slice((0, 1, 4), (1, 2, 1), (4, 3, 6)), Reshape((12, 2, 3)), Dimshuffle((1, 0, 2))],
            True,
        ),
        ([Reshape((4, 1, 72)), Slice((0, 0, 0), (1, 0, 1), (4, 3, 72)), Reshape((12, 72))], True),
        ([Dimshuffle((1, 0, 2)), Reshape((4, 6, 12))], False),
        ([Slice((3, 0, 0), (-1, 1, 1), (4, 6, 12))], False),
    ],
)
def test_a_view_reads_what_its_moves_would_give(moves, is_view):
    builder, data = Builder(), normal(4, 6, 12)
    value, view = builder.input("x", data.shape), StridedView.whole(data.shape)
    for move in moves:
        value, view = builder.add(move, value), view and view.then(move)
    assert bool(view) == is_view
    if view:
        expected = interpret(builder.finish({"y": value}), {"x": data})["y"]
        np.testing.assert_array_equal(view.read(data), expected)


def test_a_view_past_the_end_of_its_source_is_refused():
    builder, whole = Builder(), StridedView.whole((4, 4))
    op = Attention(Arg(0), views=(replace(whole, starts=(1, 0)).fields, *[whole.fields] * 2))
    with pytest.raises(layoutc.LayoutcError, match="does not fit"):
        builder.add(op, *[builder.input("x", (4, 4))] * 3)


def exported_layer(path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(48, 2, 64, batch_first=True, norm_first=True)
    model = torch.nn.Sequential(torch.nn.Linear(48, 48), layer).eval()
    torch.onnx.export(model, (torch.zeros(7, 197, 48),), path, opset_version=17, dynamo=False)
    return onnx.load(path)


@SWEEP
@pytest.mark.filterwarnings("ignore")  # the exporter's
@pytest.mark.parametrize(("precision", "arch"), [*EVERYWHERE, ("fp16", "sm_90a")])
def test_pytorchs_encoder_layer_is_seven_kernels(cuda, tmp_path, precision, arch):
    source = exported_layer(tmp_path / "model.onnx")
    graph = layoutc.read(source)
    result, inputs = compiled(graph, cuda(precision, arch)), random_inputs(graph)
    assert "attention" in result.algorithms
    assert len(result.algorithms) == 1 + 7
    expected = OnnxRuntime(source).run(inputs)
    assert_matches(result.model.run(inputs), expected, TOLERANCES[precision])
