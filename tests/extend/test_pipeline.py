from dataclasses import dataclass

import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.extend import (
    STANDARD,
    Arg,
    Conv,
    CpuKernel,
    Elementwise,
    Graph,
    Pipeline,
    Reduce,
    Softmax,
    rule,
)
from layoutc.ir import from_text
from tests.networks.small import odd_network, twin
from tests.support import assert_matches_onnxruntime


def nothing(graph):
    return graph


def test_a_pipeline_is_a_value():
    base = Pipeline().then(nothing, nothing)
    assert base.names == ["nothing", "nothing-2"]
    assert base.before("nothing-2", repr).names == ["nothing", "repr", "nothing-2"]
    assert base.after("nothing-2", repr).names == ["nothing", "nothing-2", "repr"]
    assert base.replacing("nothing", repr).names == ["repr", "nothing-2"]
    assert base.without("nothing").names == ["nothing-2"]
    assert base.names == ["nothing", "nothing-2"]
    with pytest.raises(layoutc.LayoutcError, match="The passes are nothing, nothing-2"):
        base.without("something")


def test_a_pass_can_be_left_out():
    result = assert_matches_onnxruntime(twin(False), pipeline=STANDARD.without("fuse-epilogues"))
    assert result.algorithms.count("elementwise") >= 4


def drops_a_node(graph):
    return Graph(graph.nodes[:-1], graph.outputs)


def returns_nothing(graph):
    pass


@rule
def never_settles(node, rewriter):
    return rewriter.add(node.op, *node.inputs) if isinstance(node.op, Conv) else None


@rule
def changes_a_shape(node, rewriter):
    is_conv = isinstance(node.op, Conv)
    return rewriter.add(Reduce((1,), "sum"), node.inputs[0]) if is_conv else None


@pytest.mark.parametrize(
    ("step", "phrase"),
    [
        (drops_a_node, "drops-a-node broke the graph: 'logits' is not defined"),
        (returns_nothing, "returns-nothing broke the graph: it returned NoneType"),
        (never_settles, "never-settles broke the graph: .* is replaced without end"),
        (changes_a_shape, "changes-a-shape broke the graph"),
    ],
)
def test_a_pass_that_breaks_the_graph_is_named(step, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        layoutc.compile(twin(False), pipeline=STANDARD.then(step))


def test_a_pass_that_raises_keeps_its_own_error():
    def careless(graph):
        return Elementwise(Arg(0)).missing

    with pytest.raises(AttributeError) as raised:
        layoutc.compile(twin(False), pipeline=STANDARD.then(careless))
    assert raised.value.__notes__ == ["raised in the pass careless"]


def test_a_layer_is_pinned():
    pipeline = STANDARD.pinning("conv3", layout="chwn", algorithm="im2col")
    result = assert_matches_onnxruntime(odd_network(batch=2), pipeline=pipeline)
    (pinned,) = (x for x in result.nodes if "conv3" in x.sources and isinstance(x.op, Conv))
    assert (pinned.algorithm.name, str(pinned.types[0].layout)) == ("im2col", "CHWN")


@pytest.mark.parametrize(
    ("layer", "phrase"),
    [("conv0", "It can use depthwise, direct, "), ("other", "no kernel comes from")],
)
def test_a_pin_that_cannot_hold_is_refused(layer, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        layoutc.compile(odd_network(1), pipeline=STANDARD.pinning(layer, algorithm="dense"))


def test_the_ir_is_dumped_after_each_pass(tmp_path):
    net = OnnxWriter()
    model = net.model({"y": net.Relu(net.Neg(net.input("x", [4])))})
    layoutc.compile(model, dump=tmp_path / "ir")
    files = sorted((tmp_path / "ir").iterdir())
    passes = STANDARD.then(*target_named("cpu").passes).names
    assert [path.stem[3:] for path in files[:-1]] == ["read", *passes, "select"]
    assert [len(from_text(path.read_text()).nodes) for path in (files[0], files[-1])] == [3, 2]


def test_a_users_kernel_keeps_a_name_that_a_built_in_one_took_later():
    @dataclass(frozen=True)
    class Mine(CpuKernel):
        name = "elementwise"
        ops = (Softmax,)

        @classmethod
        def candidates(cls, op, node, options):
            yield from ()

        def lower(self, op, routine):
            raise NotImplementedError

    net = OnnxWriter()
    model = net.model({"y": net.Relu(net.input("x", [40]))})
    result = assert_matches_onnxruntime(model, pipeline=STANDARD.with_kernels(Mine))
    assert result.algorithms == ["map"]
