"""Nodes that do not fit their op's schema."""

import numpy as np
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.ir import interpret
from tests.onnx.test_structure import FUNCTION, parse

HEAD = "g (float[1, 1, 4] x) => (float[] y)"
MISSPELT = "MaxPool <kernel_shape = [2], stride = [2]>"
LEAK = f"{FUNCTION} Leak <by> (a) => (b) {{ b = LeakyRelu <alpha: float = @by> (a) }}"


@pytest.mark.parametrize(
    ("body", "functions", "message"),
    [
        (f"y = {MISSPELT} (x)", "", "node 'y'.* no attribute 'stride'. Is it 'strides'"),
        ("y = ReduceMean <axes = [1]> (x)", "", "in opset 18 has no attribute 'axes'"),
        ("y = HardSwish <alpha = 0.5> (x)", "", "no attribute 'alpha'. It has none"),
        ('y = ArgMax <keepdims = "0"> (x)', "", "'keepdims' must be INT, not STRING"),
        ("y = LeakyRelu <alpha = 0.5, alpha = 0.1> (x)", "", "'alpha' is given twice"),
        ("y = LeakyRelu (x, x)", "", "at most 1 input"),
        (
            f"""yes = Constant <value = bool {{1}}> ()
            y = If (yes) <then_branch = t () => (float[] a) {{ a = {MISSPELT} (x) }},
                          else_branch = e () => (float[] b) {{ b = Neg (x) }}>""",
            "",
            "If node 'y': MaxPool node 'a'.* no attribute 'stride'",
        ),
        (
            "y = local.Pool (x)",
            f"{FUNCTION} Pool (a) => (b) {{ b = {MISSPELT} (a) }}",
            "Pool node 'y': MaxPool node 'b'.* no attribute 'stride'",
        ),
        ("y = local.Leak <slope = 0.5> (x)", LEAK, "function Leak has no attribute 'slope'"),
        ("y = local.Leak <by = 2> (x)", LEAK, "'alpha' must be FLOAT, not INT"),
    ],
)
def test_a_node_must_fit_its_schema(body, functions, message):
    with pytest.raises(layoutc.LayoutcError, match=message):
        layoutc.read(parse(f"{HEAD} {{ {body} }} {functions}"))


def test_an_op_from_a_later_opset_and_a_tools_note_are_read():
    net = OnnxWriter(opset=11)
    y = net.Trilu(net.input("x", [2, 2]), upper=1, **{"__note": "mine"})
    graph = layoutc.read(net.model({"y": y}))
    assert interpret(graph, {"x": np.ones((2, 2))})["y"].tolist() == [[1, 1], [0, 1]]
