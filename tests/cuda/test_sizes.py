"""What run-time sizes ask of CUDA's kernels in particular, and whole networks over ranges."""

import re

import numpy as np
import pytest

import layoutc
from bench.corpus import CorpusModel
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc.codegen import Destination
from layoutc.codegen.cuda.emit.source import module_source
from layoutc.compiler import Compiler
from layoutc.ops import Overwrite
from layoutc.passes import STANDARD
from tests.corpus import corpus_path
from tests.library.test_caches import attention
from tests.networks.small import filters
from tests.support import assert_matches, compiled, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*(not compiled in|cannot change the result)")

WIDTH, HEADS, WORDS = 32, 4, 50


def assert_right_at(runs, model, library, precision="fp32"):
    reference = OnnxRuntime(model)
    for inputs in runs:
        assert_matches(library.run(inputs), reference.run(inputs), TOLERANCES[precision])


def pinned_convs(target, algorithm, channels, sides):
    """The second conv reads what the first has stored, which is float16 in that precision."""
    net = OnnxWriter()
    x = net.input("x", [2, channels, "height", "width"])
    first = net.Conv(x, filters(24, channels, 3, 3), pads=[1] * 4)
    second = net.Conv(net.Relu(first), filters(40, 24, 3, 3), pads=[1] * 4)
    model, pipeline = net.model({"y": second}), STANDARD
    for layer in (first, second):
        pipeline = pipeline.pinning(layer, layout="nhwc", algorithm=algorithm)
    graph = layoutc.read(model, shapes={"x": (2, channels, sides, sides)})
    return model, compiled(graph, target, pipeline=pipeline)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("algorithm", ["implicit_gemm", "winograd", "fused_winograd", "depthwise"])
def test_convs_over_a_wide_range(cuda, algorithm, precision):
    if precision == "bf16" and "winograd" in algorithm:
        pytest.skip("bfloat16 has no Winograd")
    model, result = pinned_convs(cuda(precision), algorithm, 16, (1, 1200))
    assert result.algorithms.count(algorithm) == 2
    runs = ({"x": normal(2, 16, *image)} for image in ((1, 1), (7, 13), (16, 8), (1, 150), (33, 2)))
    assert_right_at(runs, model, result.model, precision)


def test_channels_move_in_vectors_and_nothing_divides_by_a_size(cuda):
    _, result = pinned_convs(cuda(), "implicit_gemm", 24, (1, 1200))
    convs = [x.launch for x in result.program.steps if x.node.algorithm.name == "implicit_gemm"]
    source = module_source({launch: f"kernel{at}" for at, launch in enumerate(convs)})
    kernels = source[source.index("kernel0") :]
    assert set(re.findall(r"lc_cp_async\d+", kernels)) == {"lc_cp_async16"}
    assert "lc_store16" in kernels
    assert not re.findall(r"[/%] [(int)]*size", kernels)


def test_a_sum_much_longer_than_usual_takes_more_splits(cuda):
    """In one float32 accumulator, 100,000 equal terms would drift past the tolerance."""
    net = OnnxWriter()
    product = net.MatMul(net.input("a", [2, "k"]), net.input("b", ["k", 3]))
    graph = layoutc.read(net.model({"y": product}), shapes={"k": (0, 100_000)}, usual={"k": 16})
    model = compiled(graph, cuda(), pipeline=STANDARD.pinning(product, algorithm="dense")).model
    for k in (0, 5, 8193, 100_000):
        inputs = {"a": np.full((2, k), 0.1, np.float32), "b": np.ones((k, 3), np.float32)}
        assert_matches(model.run(inputs), {"y": np.full((2, 3), 0.1 * k, np.float32)})


def test_a_range_too_wide_for_32_bit_indices_is_refused(cuda):
    net = OnnxWriter()
    model = net.model({"y": net.Relu(net.input("x", [2**11, "width"]))})
    with pytest.raises(layoutc.LayoutcError, match="narrower ranges"):
        compiled(layoutc.read(model, shapes={"width": (1, 2**20)}), cuda())


def encoder():
    """One layer of a BERT, with the shape arithmetic that an export has."""
    net, seeds = OnnxWriter(), iter(range(99))

    def dense(x, inputs, outputs):
        weights = normal(inputs, outputs, seed=next(seeds)) / np.float32(inputs**0.5)
        return net.Add(net.MatMul(x, weights), normal(outputs, seed=next(seeds)))

    def normalised(x):
        return net.LayerNormalization(x, normal(WIDTH, seed=next(seeds)), normal(WIDTH))

    def heads(x, perm):
        split = net.Reshape(dense(x, WIDTH, WIDTH), np.int64([0, 0, HEADS, -1]))
        return net.Transpose(split, perm=perm)

    tokens, mask = (net.input(name, ["batch", "length"], np.int64) for name in ("tokens", "mask"))
    places = net.Slice(normal(512, WIDTH), np.int64([0]), net.Shape(tokens, start=1))
    x = normalised(net.Add(net.Gather(normal(WORDS, WIDTH), tokens), places))
    hidden = net.Sub(np.float32(1), net.Cast(net.Unsqueeze(mask, np.int64([1, 2])), to=1))
    scores = net.Div(net.MatMul(heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1])), np.float32(8))
    shares = net.Softmax(net.Add(scores, net.Mul(hidden, np.float32(-1e4))))
    mixed = net.Transpose(net.MatMul(shares, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = normalised(net.Add(x, dense(net.Reshape(mixed, net.Shape(x)), WIDTH, WIDTH)))
    wide = dense(x, WIDTH, 4 * WIDTH)
    gelu = net.Mul(wide, net.Add(net.Erf(wide), np.float32(1)))
    return net.model({"y": normalised(net.Add(x, dense(gelu, 4 * WIDTH, WIDTH)))})


@pytest.mark.sweep
@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_transformer_of_any_length(cuda, precision):
    model, random = encoder(), np.random.default_rng(0)
    graph = layoutc.read(model, shapes={"batch": (1, 8), "length": (1, 512)})
    runs = [
        {"tokens": random.integers(0, WORDS, shape), "mask": random.integers(0, 2, shape)}
        for shape in ((1, 1), (1, 7), (3, 16), (2, 67), (1, 512))
    ]
    for inputs in runs:
        inputs["mask"][:, 0] = 1
    assert_right_at(runs, model, compiled(graph, cuda(precision)).model, precision)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "precision", "ranges", "images"),
    [
        ("ppocr_v3_det", "fp32", [range(32, 961, 32)] * 2, [(32, 32), (96, 64), (32, 160)]),
        ("ppocr_v3_det", "fp16", [range(32, 961, 32)] * 2, [(32, 32), (96, 64), (32, 160)]),
        # Storing this one in float16 costs more than the tolerance, at a fixed size too.
        ("ppocr_rec_en", "fp32", [32, (16, 1024)], [(32, 16), (32, 57), (32, 160)]),
    ],
)
def test_an_ocr_model_in_one_library(cuda, name, ranges, images, precision):
    entry = CorpusModel(name, ends_saturated=True)
    model, random = entry.load(corpus_path(), logits=True), np.random.default_rng(0)
    label = model.graph.input[0].name
    graph = layoutc.read(model, shapes={label: (1, 3, *ranges)})
    runs = ({label: random.random((1, 3, *image), np.float32)} for image in images)
    assert_right_at(runs, model, compiled(graph, cuda(precision)).model, precision)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("algorithm", ["dense", "gemv"])
def test_a_kept_cache_is_read_in_place(cuda, tmp_path, algorithm, precision):
    source, pipeline = attention(), STANDARD
    for node in (node for node in source.graph.node if node.op_type == "MatMul"):
        pipeline = pipeline.pinning(node.name, algorithm=algorithm)
    compiler = Compiler(cuda(precision), pipeline=pipeline, keep_cache=True)
    graph = layoutc.read(source, shapes={"new": (1, 9), "past": (0, 40)})
    program = compiler.build(graph, Destination.checked(tmp_path / "model.so", None)).first
    caches = {node.output for node in program.nodes if isinstance(node.op, Overwrite)}
    readers = [node.algorithm.name for node in program.nodes if caches.intersection(node.inputs)]
    assert readers == [algorithm] * 2

    model, reference = layoutc.load(tmp_path / "model.so"), OnnxRuntime(source)
    cache = dict.fromkeys(("old_keys", "old_values"), normal(1, 2, 0, 8))
    for past, new in ((0, 9), (9, 1), (10, 8)):
        inputs = {"x": normal(1, 2, new, 8), "q": normal(1, 2, new, 8, seed=1)}
        expected = reference.run(inputs | cache)
        cache = {f"old_{name}": expected.pop(name) for name in ("keys", "values")}
        assert_matches(model.run(inputs | {"past": past}), expected, TOLERANCES[precision])


def test_more_rows_than_usual_take_fewer_splits(cuda):
    net, width = OnnxWriter(), 64
    product = net.MatMul(net.input("x", ["rows", 1024]), normal(1024, width))
    model = net.model({"y": product})
    graph = layoutc.read(model, shapes={"rows": (0, 4096)}, usual={"rows": 20})
    result = compiled(graph, cuda(), pipeline=STANDARD.pinning(product, algorithm="dense"))
    assert dict(result.nodes[0].algorithm.parameters)["split_k"] > 4
    assert result.program.arena_bytes <= normal(4096, width).nbytes
    runs = ({"x": normal(rows, 1024)} for rows in (1, 20, 33, 130, 1100))
    assert_right_at(runs, model, result.model)
