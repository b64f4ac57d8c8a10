"""Ops whose sizes depend on the data, against onnxruntime."""

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.ir import interpret
from layoutc.ir.binding import symbols_in
from layoutc.ir.control import all_nodes
from layoutc.ir.sizes import highest
from layoutc.ops import NonMaxSuppression
from tests.support import assert_matches, compiled, normal

LENGTHS = 0, 1, 2, 37


def few(*shape, dtype=np.float32):
    """Of so few values that many repeat."""
    return np.round(normal(*shape) * 0.7).astype(dtype)


def suppression(n, limit=9, overlap=0.2, least=0.0):
    """With corners in any order, boxes of no area or with a NaN, and ties."""
    boxes, scores = np.round(2 * normal(2, n, 4)), few(2, 3, n)
    boxes[:, 5::9, 1] = np.nan
    return boxes, scores, np.int64([limit]), np.float32([overlap]), np.float32([least])


def regions(n):
    corners = 5 * normal(n, 2) + 6
    boxes = np.hstack([corners, corners + 9 * abs(normal(n, 2, seed=1))])
    return normal(2, 5, 7, 9), boxes, np.arange(n) % 2


# The op, its inputs at a length, and its attributes.
CASES = [
    ("NonZero", lambda n: [few(n)], {}),
    ("NonZero", lambda n: [few(3, n, 2, dtype=np.int32)], {}),
    ("Compress", lambda n: [normal(2, n, 3), few(20, dtype=bool)], {"axis": -2}),
    ("Compress", lambda n: [normal(4, 5), few(n, dtype=bool)], {}),
    ("Unique", lambda n: [few(n, 2)], {}),
    ("Unique", lambda n: [few(n, dtype=np.int64)], {"sorted": 0}),
    ("Unique", lambda n: [abs(few(3, n, 1))], {"axis": 1, "sorted": 0}),
    ("Unique", lambda n: [abs(few(3, n + 1))[[2, 0, 1, 0, 2]]], {"axis": 0}),
    ("NonMaxSuppression", suppression, {}),
    ("NonMaxSuppression", lambda n: suppression(n, 2**63 - 1, 0.0)[:4], {"center_point_box": 1}),
    ("NonMaxSuppression", lambda n: suppression(n, limit=-n), {}),
    ("RoiAlign", regions, {"output_height": 3, "output_width": 2, "spatial_scale": 0.6}),
    ("RoiAlign", regions, {"mode": "max", "sampling_ratio": 2, "output_width": 4}),
    ("RoiAlign", regions, {"coordinate_transformation_mode": "output_half_pixel", "mode": "max"}),
]


def model_of(op, arrays, opset=17, **attributes):
    net = OnnxWriter(opset)
    names = [net.input(f"x{at}", [None] * x.ndim, x.dtype) for at, x in enumerate(arrays)]
    results = net.node(op, *names, results=4 if op == "Unique" else 1, **attributes)
    return net.model({f"y{at}": name for at, name in enumerate(results)})


def named(arrays):
    return {f"x{at}": np.asarray(x) for at, x in enumerate(arrays)}


def read(model, least, most=None):
    ends = zip(named(least).items(), most or least, strict=True)
    shapes = {name: list(zip(low.shape, high.shape, strict=True)) for (name, low), high in ends}
    return layoutc.read(model, shapes=shapes)


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES)
def test_at_fixed_and_run_time_sizes(op, inputs, attributes):
    model = model_of(op, inputs(0), **attributes)
    ranged, peer = read(model, inputs(0), inputs(40)), OnnxRuntime(model)
    for n in LENGTHS:
        feeds = named(inputs(n))
        for graph in ranged, read(model, inputs(n)):
            assert_matches(interpret(graph, feeds), peer.run(feeds))


def check_compiled(target, op, inputs, attributes):
    model = model_of(op, inputs(0), **attributes)
    library, peer = compiled(read(model, inputs(0), inputs(40)), target).model, OnnxRuntime(model)
    for n in LENGTHS:
        assert_matches(library.run(named(inputs(n))), peer.run(named(inputs(n))))


def test_suppression_compiles(target):
    check_compiled(target, "NonMaxSuppression", suppression, {})


@pytest.mark.sweep
@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES)
def test_every_case_compiles(target, op, inputs, attributes):
    check_compiled(target, op, inputs, attributes)


@pytest.mark.parametrize(
    ("op", "arrays", "opset"),
    [
        ("NonZero", [np.float32(3)], 17),
        ("NonZero", [np.float32([np.nan, -0.0, 1])], 17),
        ("NonMaxSuppression", suppression(5)[:2], 17),
        ("RoiAlign", regions(5), 10),
    ],
)
def test_defaults_and_odd_inputs(op, arrays, opset):
    model, feeds = model_of(op, arrays, opset), named(arrays)
    assert_matches(interpret(read(model, arrays), feeds), OnnxRuntime(model).run(feeds))


def test_all_nans_are_one_value_as_in_numpy():
    arrays = [np.float32([np.nan, 2, -np.inf, np.nan, 2])]
    results = interpret(read(model_of("Unique", arrays), arrays), named(arrays))
    for actual, expected in zip(
        results.values(), np.unique(*arrays, True, True, True), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


def test_the_bound_is_what_can_be_kept():
    arrays = suppression(30)
    model = model_of("NonMaxSuppression", arrays)
    shapes = {name: x.shape for name, x in named(arrays).items()}
    for limit, most in (4, 2 * 3 * 4), (99, 2 * 3 * 30):
        graph = layoutc.read(model, shapes=shapes, constants={"x2": limit})
        assert highest(graph.outputs["y0"].shape[0]) == most


TOP_ROWS = """
<ir_version: 9, opset_import: ["": 17]>
g (float[1, 37, 4] x0, float[1, 3, 37] x1, bool skips) => (int64[] y, int64[] z)
<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] all = {{999}}> {{
    kept = If (skips) <
        then_branch = none () => (int64[] empty) {{ empty = Slice (one, zero, zero) }},
        else_branch = some () => (int64[] boxes) {{
            rows = NonMaxSuppression (x0, x1, all)
            column = Gather <axis = 1> (rows, two)
            boxes = Squeeze (column, one)
        }}>
    start = Constant <value = int64[1] {{{start}}}> ()
    end = Constant <value = int64[1] {{{end}}}> ()
    y = Slice (kept, start, end, zero, one)
    z = {other}
}}"""


@pytest.mark.parametrize(
    ("start", "end", "other", "count"),
    [
        (1, 4, "Neg (y)", 4),
        (0, 4, "Slice (kept, zero, two)", 4),
        (0, 4, "Shape (kept)", 37),
        (0, -1, "Neg (y)", 37),
        (-60, 4, "Neg (y)", 37),
    ],
)
def test_suppression_stops_at_the_rows_that_are_read(start, end, other, count):
    model = onnx.parser.parse_model(TOP_ROWS.format(start=start, end=end, other=other))
    graph = layoutc.read(model)
    assert NonMaxSuppression(count) in [node.op for node in all_nodes(graph)]
    feeds = named(x[:1] for x in suppression(37)[:2]) | {"skips": np.array(False)}
    assert_matches(interpret(graph, feeds), OnnxRuntime(model).run(feeds))


def test_one_mask_gives_one_size():
    net = OnnxWriter()
    mask = net.input("mask", [9], bool)
    assert len(symbols_in(layoutc.read(net.model({x: net.NonZero(mask) for x in "ab"})))) == 1


@pytest.mark.parametrize(
    ("op", "arrays", "message"),
    [
        ("NonMaxSuppression", suppression(5, overlap=1.5), "iou_threshold must be from 0 to 1"),
        ("NonMaxSuppression", suppression(5, overlap=np.nan), "iou_threshold must be from 0 to 1"),
        ("RoiAlign", [*regions(2)[:2], np.int64([0, -1])], "outside an axis of 2"),
    ],
)
def test_a_bad_value_fails_the_run(op, arrays, message):
    with pytest.raises(layoutc.LayoutcError, match=message):
        interpret(read(model_of(op, arrays), arrays), named(arrays))


def test_rows_that_are_scattered_by_an_expanded_index_share_it():
    net = OnnxWriter()
    (rows,) = net.node("NonZero", net.input("mask", [5], bool))
    updates = net.Gather(net.input("x", [5, 3, 4]), net.Squeeze(rows, np.int64([0])))
    indices = net.Expand(net.Reshape(rows, np.int64([-1, 1, 1])), net.Shape(updates))
    model = net.model({"y": net.ScatterElements(normal(5, 3, 4, seed=1), indices, updates)})
    graph = layoutc.read(model)
    assert graph.outputs["y"].node.inputs[2].shape[1:] == (1, 1)
    feeds = {"mask": np.array([1, 0, 0, 1, 1], bool), "x": normal(5, 3, 4)}
    assert_matches(interpret(graph, feeds), OnnxRuntime(model).run(feeds))


def test_an_index_that_is_expanded_to_nothing_is_not_checked():
    net = OnnxWriter()
    x, updates = net.input("x", ["n"]), net.input("updates", ["n"])
    indices = net.Expand(net.input("index", [1], np.int64), net.Shape(updates))
    model = net.model({"y": net.ScatterElements(x, indices, updates)})
    feeds = {"x": normal(0), "updates": normal(0), "index": np.int64([0])}
    assert interpret(layoutc.read(model, shapes={"n": (0, 3)}), feeds)["y"].shape == (0,)
