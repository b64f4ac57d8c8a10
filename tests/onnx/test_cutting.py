"""`inputs` and `constants`, against the whole model in onnxruntime."""

import json

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from layoutc.batching import Batching
from layoutc.ir import interpret
from layoutc.ir.sizes import highest, lowest
from tests.onnx.test_structure import parse
from tests.support import assert_matches, normal

CHAIN = """
    g (float[n, 4] x, float[n, 2] side) => (float[n, 2] y, float[n, 2] left, float[n, 2] right)
        <float[2] w = {2, 3}, int64[2] rows = {-1, 4}> {
        flat = Reshape (x, rows)
        left, right = Split <axis = 1, num_outputs = 2> (flat)
        turned = Transpose (left)
        back = Transpose (turned)
        scaled = Mul (back, w)
        sum = Add (scaled, right)
        y = Sub (sum, side)
    }
"""
MATTING = """
    g (float[n, 1, 8, 8] x, float[1] ratio) => (float[n, 1, h, w] y) <float[2] ones = {1, 1}> {
        scales = Concat <axis = 0> (ones, ratio, ratio)
        y = Resize <mode = "linear"> (x, , scales)
    }
"""
FLAGGED = """
    g (float[n, 2] x, bool[1] flag, int64[n, 2] mask) => (float[n, 2] y) {
        kept = Cast <to = 1> (mask)
        y = If (flag) <then_branch = t () => (float[n, 2] a) { a = Mul (x, kept) },
                       else_branch = e () => (float[n, 2] b) { b = Neg (x) }>
    }
"""


def shapes_of(graph):
    return {name: value.shape for name, value in graph.inputs.items()}


def test_a_cut_keeps_the_inputs_that_are_still_needed():
    whole = {"x": normal(3, 4), "side": normal(3, 2)}
    expected = OnnxRuntime(parse(CHAIN)).run(whole)
    options = {"outputs": ["y"], "shapes": {"x": (3, 4)}}
    graph = layoutc.read(parse(CHAIN), inputs=["right", "left"], **options)
    assert list(shapes_of(graph).items()) == [(x, (3, 2)) for x in ("right", "left", "side")]
    assert_matches(interpret(graph, whole | expected), {"y": expected["y"]})

    graph = layoutc.read(parse(CHAIN), inputs=["left"], **options)
    assert list(graph.inputs) == ["left", "x", "side"]
    y = interpret(graph, whole | {"left": expected["left"] + 1})["y"]
    assert_matches({"y": y}, {"y": expected["y"] + [2, 3]})


@pytest.mark.parametrize(("shapes", "batch"), [({}, 1), ({"turned": (2, 5)}, 5)])
def test_the_batch_stays_free_on_whichever_axis_it_lies(shapes, batch):
    graph = layoutc.read(parse(CHAIN), inputs=["turned", "right"], outputs=["y"], shapes=shapes)
    assert shapes_of(graph) == {"turned": (2, batch), "right": (batch, 2), "side": (batch, 2)}
    assert Batching.of(graph, [7]).axes.inputs == {"turned": 1, "right": 0, "side": 0}


def test_a_cut_model_that_computes_with_its_batch_takes_no_other():
    model = parse("""
        g (float[n, 2] x) => (float[n, 2] y) {
            inner = Neg (x)  count = Size (inner)  real = Cast <to = 1> (count)
            y = Div (inner, real) }
    """)
    with pytest.raises(layoutc.LayoutcError, match="computes with the size of its batch"):
        Batching.of(layoutc.read(model, inputs=["inner"]), [4])


def test_a_weight_becomes_an_input_and_an_inner_tensor_a_constant():
    graph = layoutc.read(parse(CHAIN), inputs=["w", "back"], outputs=["scaled"])
    assert shapes_of(graph) == {"w": (2,), "back": (1, 2)}
    graph = layoutc.read(parse(CHAIN), inputs=["back"], outputs=["scaled"], constants={"back": 5})
    assert interpret(graph, {})["scaled"].tolist() == [[10, 15]]


def test_what_cannot_be_read_is_cut_off():
    model = parse("""
        g (string[n] text, int8[n, k] q) => (float[n, 3] y) <float scale = {2}> {
            words = local.Embed (text)  real = DequantizeLinear (q, scale)  y = Add (words, real) }
    """)
    with pytest.raises(layoutc.LayoutcError, match="after them with --inputs"):
        layoutc.read(model)
    model.graph.node[0].input[0] = "q"
    with pytest.raises(layoutc.LayoutcError, match="--shape words="):
        layoutc.read(model, inputs=["words", "real"], shapes={"q": (4, 3)})
    graph = layoutc.read(model, inputs=["words", "real"], shapes={"q": (4, 3), "words": (4, 3)})
    assert shapes_of(graph) == {"words": (4, 3), "real": (4, 3)}


@pytest.mark.parametrize(("flag", "factor"), [(True, 3), (0, -1)])
def test_a_flag_folds_its_branch_away_and_a_number_fills_any_batch(flag, factor):
    graph = layoutc.read(parse(FLAGGED), constants={"flag": flag, "mask": 3})
    sized = Batching.of(graph, [5]).graphs[0][1]
    assert_matches(interpret(sized, {"x": normal(5, 2)}), {"y": factor * normal(5, 2)})


def test_an_array_gives_its_shape_to_the_symbols():
    graph = layoutc.read(parse(FLAGGED), constants={"flag": 1, "mask": [[1, 2], [3, 4]]})
    assert interpret(graph, {"x": np.ones((2, 2))})["y"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(layoutc.LayoutcError, match="one size only"):
        Batching.of(graph, [4])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (MATTING, {}, "--constant ratio=VALUE"),
        (MATTING, {"constants": {"rate": 1}}, "inputs are 'x', 'ratio'"),
        (MATTING, {"constants": {"ratio": [1, 2]}}, r"has shape \(1\), and its constant has \(2\)"),
        (MATTING, {"constants": {"ratio": 1e60}}, "float32, and cannot be 1e"),
        (MATTING, {"constants": {"ratio": "half"}}, "must be a number"),
        (FLAGGED, {"constants": {"flag": 2}}, "bool, and cannot be 2"),
        (FLAGGED, {"constants": {"flag": 1, "mask": 0.5}}, "int64, and cannot be 0.5"),
        (FLAGGED, {"constants": {"flag": 1, "mask": [1, 2, 3]}}, r"its constant has \(3\)"),
        (CHAIN, {"inputs": ["nothing"]}, "no tensor named 'nothing'"),
        (CHAIN, {"inputs": ["sum"], "outputs": ["back"]}, "no output depends on 'sum'"),
    ],
    ids=lambda value: "model" if "=>" in value else None,
)
def test_an_error_names_its_cause_or_its_cure(text, options, message):
    with pytest.raises(layoutc.LayoutcError, match=message):
        layoutc.read(parse(text), **options)


def test_the_commands_take_both(cli, tmp_path):
    onnx.save(parse(MATTING), tmp_path / "matting.onnx")
    onnx.save(parse(CHAIN), tmp_path / "chain.onnx")
    np.save(tmp_path / "w.npy", np.float32([5, 7]))

    done = cli("compile", "matting.onnx", "--constant", "ratio=0.25", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    given = {"x": normal(3, 1, 8, 8)}
    expected = OnnxRuntime(parse(MATTING)).run(given | {"ratio": np.float32([0.25])})
    assert_matches(layoutc.load(tmp_path / "matting.so").run(given), expected)

    cut = ["chain.onnx", "--inputs=left,w", "--outputs=sum", "--shape=x=3x4", "--json"]
    done = cli("verify", *cut, "--constant=w=w.npy", "--constant=x=1.5", cwd=tmp_path)
    (output,) = json.loads(done.stdout)["outputs"]
    assert output["is_right"]
    assert output["from_onnxruntime"] < 1e-6
    assert cli("explain", *cut, "--constant=w=5,7", cwd=tmp_path).returncode == 0
    assert "not 'big'" in cli("explain", *cut, "--constant=w=big", cwd=tmp_path).stderr


def test_inner_tensors_keep_their_ranges():
    model = parse("""
        g (float[n, k] x) => (float[n, m] y) {
            twice = Concat <axis = 1> (x, x)  same = Neg (x)
            y = Concat <axis = 1> (twice, same, x) }
    """)
    graph = layoutc.read(model, inputs=["twice", "same"], shapes={"k": (1, 9)})
    twice, same, x = shapes_of(graph).values()
    assert same == x and (lowest(twice[1]), highest(twice[1])) == (2, 18)
    assert Batching.of(graph, [3]).axes.inputs == {"twice": 0, "same": 0, "x": 0}
