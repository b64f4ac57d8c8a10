"""Converters on run-time sizes, interpreted, against onnxruntime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.cli.recipe import Recipe
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.errors import ModelError, UsageError
from layoutc.ir import InvalidIR, interpret
from layoutc.ir.sizes import highest
from layoutc.ops import ReadSize
from tests.support import assert_matches, compiled, normal
from tests.trust.symbolic_graphs import PLACINGS, ROUNDINGS, ints

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


def model_of(build, shape, /, **others):
    """`others` are further inputs, each by an example."""
    net = OnnxWriter(opset=19)
    x = net.input("x", shape)
    inputs = (net.input(name, array.shape, array.dtype) for name, array in others.items())
    return net.model({"y": build(net, x, *inputs)})


def check(model, ranges, shapes, *others, bounds=None):
    graph = layoutc.read(model, shapes=ranges, bounds=bounds)
    graph, peer = Compiler(target_named("cpu")).optimised(graph), OnnxRuntime(model, optimise=False)
    for shape, rest in itertools.product(shapes, others or [{}]):
        inputs = {"x": normal(*shape), **rest}
        assert_matches(interpret(graph, inputs), peer.run(inputs))
    return graph


def kernels(graph):
    return [node.op.mnemonic for node in graph.nodes if node.needs_kernel]


def test_shape_arithmetic_leaves_no_kernels():
    def build(net, x):
        n, w = (net.Gather(net.Shape(x), ints(at)) for at in (0, 1))
        rest = net.Where(net.Equal(w, ints(-1)), ints(1), net.Div(net.Mul(w, ints(6)), ints(2)))
        return net.Reshape(x, net.Concat(net.Add(n, n), rest, axis=0))

    graph = check(
        model_of(build, ["n", "w", 6]), {"n": (1, 4), "w": (1, 9)}, [(1, 1, 6), (4, 7, 6)]
    )
    assert [node.op.mnemonic for node in graph.nodes] == ["input", "reshape"]


def test_a_size_in_a_formula_is_a_literal():
    model = model_of(lambda net, x: net.Div(x, net.Sqrt(net.Cast(net.Size(x), to=FLOAT))), ["n"])
    assert kernels(check(model, {"n": (1, 9)}, [(1,), (7,)])) == ["elementwise"]


@pytest.mark.parametrize("factor, folds", [(0.5, True), (0.75, True), (0.53, False)])
def test_floats_fold_only_if_float32_agrees_with_fractions(factor, folds):
    """In float32, 100 * 0.53 is less than 53."""

    def build(net, x):
        scaled = net.Floor(net.Mul(net.Cast(net.Shape(x), to=FLOAT), np.float32(factor)))
        return net.Slice(x, ints(0), net.Cast(scaled, to=INT64))

    graph = check(model_of(build, ["n"]), {"n": (0, 500)}, [(n,) for n in range(0, 501, 25)])
    assert ("read_size" not in kernels(graph)) == folds


def test_a_run_time_zero_in_a_shape_copies():
    def build(net, x, other):
        return net.Reshape(x, net.Concat(net.Shape(other), ints(-1), axis=0))

    net = OnnxWriter()
    model = net.model({"y": build(net, net.input("x", [3, 4]), net.input("other", ["n"]))})
    check(model, {"n": (0, 6)}, [(3, 4)], *({"other": normal(n)} for n in (0, 2, 6)))


def test_squeeze_without_axes_is_guarded():
    graph = check(model_of(lambda net, x: net.Squeeze(x), ["n", 1, 3]), {"n": (1, 4)}, [(2, 1, 3)])
    with pytest.raises(InvalidIR, match="its rank depends on whether axis 0 is 1"):
        interpret(graph, {"x": normal(1, 1, 3)})


def test_expand_stretches_whichever_size_is_one():
    model = model_of(lambda net, x, shape: net.Expand(x, shape), ["n"], shape=ints(1))
    options = {"bounds": {"shape": (0, 5)}}
    check(model, {"n": (0, 5)}, [(1,), (4,)], {"shape": ints(1)}, {"shape": ints(4)}, **options)
    check(model, {"n": (0, 5)}, [(1,), (0,)], {"shape": ints(1)}, {"shape": ints(0)}, **options)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_from_values_need_no_bound(step):
    def build(net, x, start, end):
        return net.Slice(x, start, end, ints(0), ints(step))

    places = itertools.product((-(2**62), -7, -2, 0, 3, 2**62), repeat=2)
    others = ({"start": ints(start), "end": ints(end)} for start, end in places)
    model = model_of(build, ["n"], start=ints(0), end=ints(0))
    assert (
        highest(check(model, {"n": (0, 7)}, [(0,), (1,), (7,)], *others).outputs["y"].shape[0]) < 9
    )


def test_a_compiled_slice_takes_both_ends_from_values():
    model = model_of(lambda net, *inputs: net.Slice(*inputs), [9], start=ints(0), end=ints(0))
    library, x = compiled(model).model, normal(9)
    for start, end in [(2, 5), (-4, 99), (6, 1)]:
        result = library.run({"x": x, "start": ints(start), "end": ints(end)})
        assert np.array_equal(result["y"], x[start:end])


def test_a_reshape_from_a_value_needs_no_bound():
    model = model_of(lambda net, x, shape: net.Reshape(x, shape), ["n", 6], shape=ints(1, 1, 1))
    shapes = ints(0, 2, 3), ints(-1, 3, 1), ints(2, -1, 1), ints(1, 0, -1)
    graph = check(model, {"n": (1, 4)}, [(1, 6), (4, 6)], *({"shape": x} for x in shapes))
    with pytest.raises(InvalidIR, match="cannot be reshaped"):
        interpret(graph, {"x": normal(2, 6), "shape": ints(5, 1, 2)})


def test_a_size_that_is_inferred_does_not_loosen_the_bound():
    def build(net, x, rows):
        return net.Reshape(x, net.Concat(rows, ints(-1), axis=0))

    graph = layoutc.read(model_of(build, [1 << 24], rows=ints(1)))
    assert highest(graph.outputs["y"].type.size) == 1 << 24


def test_a_bound_follows_from_the_graph():
    def build(net, x):
        count = net.ReduceSum(net.Cast(net.Less(x, np.float32(0)), to=INT64), keepdims=0)
        return net.Range(np.int64(0), net.Mul(count, np.int64(2)), np.int64(1))

    graph = check(model_of(build, ["n"]), {"n": (0, 9)}, [(0,), (9,)])
    assert [x.op.symbol.high for x in graph.nodes if isinstance(x.op, ReadSize)] == [18]


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_by_values(mode):
    model = model_of(lambda net, x, pads: net.Pad(x, pads, mode=mode), ["n"], pads=ints(0, 0))
    others = ({"pads": ints(*pads)} for pads in [(0, 0), (2, 1), (0, 2)])
    check(model, {"n": (1, 9)}, [(3,), (9,)], *others, bounds={"pads": (0, 2)})


@pytest.mark.parametrize("placing", [*PLACINGS, "half_pixel_symmetric"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_resize_rounds_as_onnxruntime_does(placing, rounding):
    def build(net, x, size):
        modes = {"coordinate_transformation_mode": placing, "nearest_mode": rounding}
        return net.Resize(x, "", "", size, **modes)

    others = ({"size": ints(size)} for size in (1, 8, 9, 36))
    model, shapes = model_of(build, ["n"], size=ints(1)), [(1,), (26,), (29,), (30,)]
    check(model, {"n": (1, 30)}, shapes, *others, bounds={"size": (1, 36)})


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_takes_the_taps_that_the_least_scale_needs(mode):
    def build(net, x):
        return net.Resize(x, "", "", ints(1, 1, 4, 5), mode=mode, antialias=1)

    shapes = (1, 1, 3, 20), (1, 1, 20, 7)
    check(model_of(build, [1, 1, "h", "w"]), {"h": (3, 20), "w": (3, 20)}, shapes)


def test_doubling_an_image_is_one_gather_from_constant_tables():
    model = model_of(lambda net, x: net.Resize(x, "", np.float32([1, 1, 2, 2])), ["n", 2, "h", "w"])
    graph = check(model, {"x": ((1, 3), 2, (1, 9), (1, 9))}, [(1, 2, 1, 1), (3, 2, 9, 4)])
    assert [x for x in kernels(graph) if x != "reshape"] == ["slice", "slice", "gather"]


def test_ceil_mode_and_same_padding_keep_their_pads_fixed():
    def build(net, x):
        pooled = net.MaxPool(x, kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1)
        return net.Conv(pooled, normal(2, 2, 2), strides=[2], auto_pad="SAME_UPPER")

    graph = check(model_of(build, [1, 2, "w"]), {"w": (1, 12)}, [(1, 2, w) for w in range(1, 13)])
    pads = [node.op.pads[-1] for node in graph.nodes if node.needs_kernel]
    assert pads == [(1, 2), (0, 1)]


@pytest.mark.parametrize("options", [{"auto_pad": "SAME_LOWER"}, {"pads": [2, 1]}])
def test_a_transposed_convolution(options):
    model = model_of(
        lambda net, x: net.ConvTranspose(x, normal(2, 3, 5), strides=[3], **options), [1, 2, "w"]
    )
    check(model, {"w": (1, 6)}, [(1, 2, 1), (1, 2, 6)])


@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample_reflects_within_a_single_pixel(corners):
    def build(net, x):
        return net.GridSample(
            x, 2 * normal(1, 3, 4, 2), padding_mode="reflection", align_corners=corners
        )

    check(
        model_of(build, [1, 2, "h", "w"]), {"h": (1, 6), "w": (1, 6)}, [(1, 2, 1, 5), (1, 2, 6, 2)]
    )


def matting():
    def build(net, x, ratio):
        scales = net.Concat(np.float32([1, 1]), ratio, ratio, axis=0)
        small = net.Resize(x, "", scales, mode="linear")
        return net.Resize(small, "", "", net.Shape(x), mode="linear")

    return model_of(build, [1, 3, 16, 20], ratio=np.float32([1]))


def test_a_scale_from_an_input_runs_within_its_bound():
    library = compiled(layoutc.read(matting(), bounds={"ratio": (0.1, 1)})).model
    for ratio in (0.1, 0.25, 0.7, 1):
        inputs = {"x": normal(1, 3, 16, 20), "ratio": np.float32([ratio])}
        assert_matches(library.run(inputs), OnnxRuntime(matting()).run(inputs))
    for ratio in (1.5, 0, np.nan):
        with pytest.raises(layoutc.LayoutcError, match="from 1 to 16"):
            library.run({**inputs, "ratio": np.float32([ratio])})


def test_with_no_bound_the_error_shows_both_flags():
    with pytest.raises(ModelError, match=r"--bound ratio=LOW\.\.HIGH .* --constant ratio=VALUE"):
        layoutc.read(matting())


def test_the_flag_gives_the_bound(tmp_path):
    (path := tmp_path / "matting.onnx").write_bytes(matting().SerializeToString())
    graph = Recipe(path, bound=["ratio=0.25..0.5"]).graph()
    symbols = [node.op.symbol for node in graph.nodes if isinstance(node.op, ReadSize)]
    assert [(x.low, x.high) for x in symbols] == [(4, 8), (5, 10)]
    for text, problem in [("ratio=1", "a range"), ("ratio=2..1", "lower first"), ("r=0..1", "'r'")]:
        with pytest.raises(UsageError, match=problem):
            Recipe(path, bound=[text]).graph()
