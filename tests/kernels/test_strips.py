"""Two layers a strip at a time. The random plans have their numbers."""

from dataclasses import replace

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.codegen.cpu import cpu_target
from layoutc.compiler import Compiler
from layoutc.insight.explanation import explain
from layoutc.ir import from_text, interpret, to_text
from layoutc.passes import FoldConstants
from tests.kernels.harness import CPUS
from tests.support import assert_matches, compiled, normal

SMALL_CACHES = cpu_target(replace(CPUS[1].machine, l2_bytes=128 << 10, l3_bytes=128 << 10))
INPUTS = {"x": normal(1, 16, 40, 40)}


def inverted_bottleneck(side=40, returns_middle=False):
    net = OnnxWriter()
    wide = net.Relu(net.Conv(net.input("x", [1, 16, side, side]), normal(96, 16, 1, 1)))
    y = net.Conv(wide, normal(96, 1, 3, 3), group=96, pads=[1] * 4, strides=[2, 2])
    return net.model({"y": y} | ({"wide": wide} if returns_middle else {}))


def test_explain_says_what_the_group_covers_and_by_how_much_it_won():
    steps = explain(layoutc.read(inverted_bottleneck()), Compiler(SMALL_CACHES)).steps
    (group,) = (x for x in steps if x.chosen.algorithm.startswith("depthwise_strips"))
    assert group.note.startswith("it covers conv and conv, which apart take at least")


def test_a_middle_that_is_needed_elsewhere_is_written():
    model = inverted_bottleneck(returns_middle=True)
    result = compiled(model, SMALL_CACHES)
    assert "depthwise_strips" not in result.algorithms
    assert_matches(result.model.run(INPUTS), OnnxRuntime(model).run(INPUTS))


def test_with_run_time_sizes_the_layers_stay_apart():
    model = inverted_bottleneck("side")
    graph = layoutc.read(model, shapes={"side": (3, 40)}, usual={"side": 40})
    result = compiled(graph, SMALL_CACHES)
    assert "depthwise_strips" not in result.algorithms
    assert_matches(result.model.run(INPUTS), OnnxRuntime(model).run(INPUTS))


def test_a_chain_goes_through_text_and_the_interpreter():
    model, compiler, weights = inverted_bottleneck(), Compiler(SMALL_CACHES), {}
    selected = compiler.optimised(layoutc.read(model), compiler.select, FoldConstants())
    text = to_text(selected, weights)
    assert text.startswith("layoutc-ir 2") and "= chain(" in text
    graph, expected = from_text(text, weights), OnnxRuntime(model).run(INPUTS)
    assert to_text(graph) == text
    assert_matches(interpret(graph, INPUTS), expected)
    assert_matches(compiled(graph, SMALL_CACHES).model.run(INPUTS), expected)
