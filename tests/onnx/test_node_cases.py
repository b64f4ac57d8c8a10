"""ONNX's own suite: all of it on the IR's interpreter, and a sample on compiled libraries."""

import re
from collections import defaultdict

import numpy as np
import onnx
import pytest

from bench.conformance import PAGE, cases, outcome, supported_ops
from bench.writer import OnnxWriter
from layoutc import backend
from layoutc.insight.quantisation import quantised_values
from layoutc.ir import interpret
from tests.support import compiled, normal

pytestmark = pytest.mark.xdist_group("node cases")


def rounded(node, index, array):
    """The cases that quantise have ties, which only float32 breaks as they expect."""
    return np.asarray(array, node.types[index].dtype.numpy)


def interpreted(model, inputs):
    prepared = backend.prepare(model)
    arrays = prepared.by_name(inputs)
    graph = prepared.read(arrays)
    with np.errstate(all="ignore"):
        results = interpret(graph, arrays, rounded if quantised_values(graph) else None)
        outputs = graph.outputs.items()
        return prepared.outputs({x: results[x].astype(y.type.dtype.numpy) for x, y in outputs})


def sorted_out(chosen, *run):
    names = defaultdict(list)
    for case in chosen:
        names[outcome(case, *run)].append(case.name)
    assert not names["wrong"]
    return names


def least(newest, oldest):
    """How many must pass. Older releases of onnx have fewer cases."""
    return newest if len(cases()) >= 2228 else oldest


def test_no_case_is_read_wrongly():
    assert len(sorted_out(cases(), interpreted)["passed"]) >= least(2137, 1100)


def one_of_each_op():
    return {
        x.model.graph.node[0].op_type: x for x in cases() if len(x.model.graph.node) == 1
    }.values()


def test_a_case_of_every_fourth_op_compiles():
    assert len(sorted_out(list(one_of_each_op())[::4])["passed"]) >= least(40, 25)


@pytest.mark.sweep
@pytest.mark.timeout(3600)
def test_every_case_compiles():
    assert len(sorted_out(cases())["passed"]) >= least(2120, 1100)


@pytest.mark.sweep
@pytest.mark.timeout(3600)
def test_one_case_of_each_op_compiles_for_cuda(cuda):
    def on_cuda(model, inputs):
        prepared = backend.prepare(model)
        arrays = prepared.by_name(inputs)
        library = compiled(prepared.read(arrays), cuda()).model
        return prepared.outputs(library.run({name: arrays[name] for name in library.inputs}))

    assert len(sorted_out(one_of_each_op(), on_cuda)["passed"]) >= least(165, 100)


def test_the_manual_lists_every_op_that_this_onnx_has():
    listed = re.findall(r"^\| (\w+) \| (?:native|function)", PAGE.read_text(), re.MULTILINE)
    if f"onnx {onnx.__version__}," not in PAGE.read_text():
        pytest.skip("the page was written with another version of onnx")
    assert listed == supported_ops()


def test_the_backend_compiles_again_for_a_new_shape_input():
    net = OnnxWriter()
    y = net.Reshape(net.input("x", [6]), net.input("shape", [2], np.int64))
    prepared, x = backend.prepare(net.model({"y": y})), normal(6)
    for shape in ([2, 3], [3, 2]):
        assert np.array_equal(prepared.run([x, np.array(shape)])["y"], x.reshape(shape))


def test_the_backend_runs_a_lone_node():
    (y,) = backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [normal(3)])
    assert np.array_equal(y, -normal(3))
