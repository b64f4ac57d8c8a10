"""Functions, branches, external data, shape arithmetic, and what is refused."""

import numpy as np
import onnx
import onnx.parser
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.ir import interpret
from tests.networks.small import filters
from tests.support import assert_matches_onnxruntime, compiled, normal

PREAMBLE = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def parse(text):
    return onnx.parser.parse_model(PREAMBLE + text)


def test_local_functions_nest_and_take_attributes_with_defaults():
    model = parse(f"""
        g (float[2] x) => (float[2] y, float[2] z) {{
            y = local.Twice <slope = 0.5> (x)  z = local.Leak (x) }}
        {FUNCTION} Twice <slope> (a) => (c) {{
            b = local.Leak <by: float = @slope> (a)  c = Add (b, b) }}
        {FUNCTION} Leak <by: float = 0.25> (a) => (b) {{ b = LeakyRelu <alpha: float = @by> (a) }}
    """)
    results = interpret(layoutc.read(model), {"x": np.float32([-4, 4])})
    assert {name: x.tolist() for name, x in results.items()} == {"y": [-4, 8], "z": [-1, 4]}


def test_a_function_that_calls_itself_is_refused():
    model = parse(f"""
        g (float[2] x) => (float[2] y) {{ y = local.Loop (x) }}
        {FUNCTION} Loop (a) => (b) {{ b = local.Loop (a) }}
    """)
    with pytest.raises(layoutc.LayoutcError, match="call themselves"):
        layoutc.read(model)


BRANCHING = """
    g (float[n] x) => (float[n] y) {
        three = Constant <value = int64 {3}> ()
        count = Size (x)
        is_short = Less (count, three)
        doubled = Add (x, x)
        y = If (is_short) <
            then_branch = t () => (float[n] a) { a = Neg (doubled) },
            else_branch = e () => (float[n] b) { b = Det (x) }>
    }
"""


def test_only_the_branch_that_the_shape_picks_is_read():
    graph = layoutc.read(parse(BRANCHING), shapes={"x": [2]})
    assert interpret(graph, {"x": np.float32([1, 2])})["y"].tolist() == [-2, -4]
    with pytest.raises(layoutc.LayoutcError, match="Det"):
        layoutc.read(parse(BRANCHING), shapes={"x": [3]})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Expand (x, n)", "Expand node 'y'.*depends on the values of 'n'"),
        ("y = DequantizeLinear (n, x)", "DequantizeLinear node 'y': axis 1 is out of range"),
        ("k = Constant <value = int64 {4}> ()  y = Gather (x, k)", "outside an axis of 4"),
    ],
)
def test_a_refusal_names_its_cause(body, message):
    with pytest.raises(layoutc.LayoutcError, match=message):
        layoutc.read(parse(f"g (float[4] x, int64[2] n) => (float[] y) {{ {body} }}"))


def test_an_index_out_of_range_fails_that_run_alone():
    model = layoutc.compile(
        parse("g (float[4] x, int64[2] n) => (float[2] y) { y = Gather (x, n) }")
    )
    x = np.float32([1, 2, 3, 4])
    for bad in (4, -5, 2**62):
        with pytest.raises(layoutc.LayoutcError, match="out of range"):
            model.run({"x": x, "n": np.array([0, bad])})
    assert model.run({"x": x, "n": np.array([-4, 3])})["y"].tolist() == [1, 4]


def test_external_data_is_read_from_the_models_folder_only(tmp_path):
    net, path = OnnxWriter(), tmp_path / "inner" / "model.onnx"
    model = net.model({"y": net.Add(net.input("x", [600]), normal(600))})
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    assert np.array_equal(interpret(layoutc.read(path), {"x": np.zeros(600)})["y"], normal(600))

    (path.parent / "weights.bin").rename(tmp_path / "weights.bin")
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(layoutc.LayoutcError, match="must lie in its folder"):
        layoutc.read(path)


def test_a_cast_to_float16_rounds_though_the_arithmetic_is_wider():
    model = parse("""
        g (float[2] x) => (float[2] y, float16[2] z) {
            h = Cast <to = 10> (x)  y = Cast <to = 1> (h)  z = Add (h, h) }
    """)
    x = np.float32([1.0001, 1e5])
    results = compiled(model).model.run({"x": x})
    assert results["y"].tolist() == [1, np.inf]
    assert results["z"].dtype == np.float16


def test_no_op_forces_a_network_back_to_nchw():
    net = OnnxWriter(opset=18)
    x = net.Conv(net.input("x", [1, 3, 20, 20]), filters(32, 3, 3, 3))
    x = net.InstanceNormalization(x, normal(32), normal(32))
    x = net.Pad(x, np.array([0, 0, 1, 1] * 2), mode="reflect")
    x = net.Resize(x, "", np.float32([1, 1, 2, 2]), mode="linear")
    x = net.Mul(*net.node("Split", x, results=2, axis=1, num_outputs=2))
    x = net.Resize(net.Softmax(x, axis=1), "", np.float32([1, 1, 0.5, 0.5]))
    x = net.Conv(net.Tile(x, np.array([1, 1, 2, 1])), filters(32, 16, 3, 3))
    result = assert_matches_onnxruntime(net.model({"y": net.GlobalMaxPool(x)}))
    images = [type for node in result.nodes for type in node.types if type.size > 1000]
    assert not any(type.layout.is_plain for type in images)
    assert "shuffle" not in result.algorithms
