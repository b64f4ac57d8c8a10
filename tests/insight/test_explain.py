import json
from html.parser import HTMLParser

import onnx

import layoutc
from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.insight import page, text
from layoutc.insight.explanation import explain
from layoutc.passes.selection import Choices
from tests.networks.small import filters
from tests.support import cli, compiled

ODD_NAME = '<script>alert("x")</script> */ \x1b[31m'


def network():
    net = OnnxWriter()
    shared = net.Conv(net.input("x", [1, 16, 12, 12]), filters(32, 16, 3, 3), pads=[1] * 4)
    joined = net.Concat(net.Relu(shared), net.Conv(shared, filters(16, 32, 1, 1)), axis=1)
    model = net.model({"y": net.MaxPool(joined, kernel_shape=[2, 2])})
    model.graph.node[0].name = ODD_NAME
    return model


def explained():
    return explain(layoutc.read(network()), Compiler(target_named("cpu"), Choices("blocked")))


def test_it_tells_of_the_kernels_that_are_built():
    result, built = explained(), compiled(network(), layout="blocked")
    kernels = [step for step in result.steps if "in place" not in step.note]
    assert [step.chosen.algorithm for step in kernels] == [str(x.algorithm) for x in built.nodes]
    assert result.arena_bytes == built.program.arena_bytes

    first, conv, *_, concat, _, last = result.steps
    assert "the input 'x' arrives as NCHW" in first.note
    assert "the caller gets" in last.note
    assert (concat.op, len(concat.reads)) == ("concat", 2)
    assert conv.layers == [ODD_NAME]
    assert conv.runner_up.cost >= conv.chosen.cost
    (declined,) = result.declined
    assert (declined.reader, declined.producer) == (["relu1"], [ODD_NAME])
    assert "also read elsewhere" in declined.reason


def test_names_stay_plain_text():
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(page.render(explained(), ODD_NAME))
    assert "script" not in tags
    assert ODD_NAME in texts
    assert "\x1b" not in text.render(explained())


def test_the_command_writes_json_and_a_page_that_needs_no_network(tmp_path):
    onnx.save(network(), tmp_path / "net.onnx")
    done = cli(
        "explain", "net.onnx", "--json", "--html", "net.html", "--target", "cuda", cwd=tmp_path
    )
    assert json.loads(done.stdout)["target"] == "cuda:sm_80,sm_90"
    assert "//" not in (tmp_path / "net.html").read_text()
