import numpy as np
import pytest

import layoutc
from layoutc import passes
from layoutc.codegen.cpu import cpu_target, machine_named
from layoutc.ir import Builder, InvalidIR, from_text, interpret, to_text
from tests.networks.small import odd_network
from tests.support import random_inputs


def test_every_stage_prints_and_parses_back():
    graph = layoutc.read(odd_network(batch=2))
    inputs = random_inputs(graph)
    pipeline = passes.STANDARD.then(passes.Select(cpu_target(machine_named("cpu")).kernels))
    for _, run_pass in pipeline._steps:
        graph, weights = run_pass(graph), {}
        text = to_text(graph, weights)
        parsed = from_text(text, weights)
        assert to_text(parsed) == text
        for name, expected in interpret(graph, inputs).items():
            assert np.allclose(interpret(parsed, inputs)[name], expected, rtol=1e-12, atol=1e-12)


def test_awkward_names_and_numbers_survive():
    builder, name = Builder(), 'it\'s {a}: "b"\n%0 from é'
    builder.sources = (name,)
    constant = builder.constant(np.float32([np.inf, -np.inf, np.nan, -0.0, 0.1]))
    graph = builder.finish({name: builder.input(name, (2,)), "c": constant})
    parsed = from_text(to_text(graph))
    assert list(parsed.inputs) == [name]
    assert parsed.nodes[0].sources == (name,)
    assert parsed.outputs["c"].constant.tobytes() == constant.constant.tobytes()


def test_text_as_windows_saves_it():
    builder = Builder()
    text = to_text(builder.finish({"y": builder.input("x", (2,))}))
    assert to_text(from_text("\ufeff" + text.replace("\n", "\r\n"))) == text


INPUT = "%0 = input() {name='x'} : f32[2,3]"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%1 = reshape(%7) {shape=(6,)} : f32[6]", "line 3: '%7' is not defined"),
        ("%1 = frobnicate(%0) : f32[6]", "line 3: 'frobnicate' is not defined"),
        ("%0 = reshape(%0) {shape=(6,)} : f32[6]", "line 3: %0 is defined twice"),
        ("nonsense", "line 3: this is neither"),
        ("%1 = reshape(%0) {shape=(5,)} : f32[5]", "cannot be reshaped"),
        ("%1 = reshape(%0) {shape=(6,)} : f32[3,2]", r"it gives f32\[6\], not f32\[3,2\]"),
        ("%1 = dimshuffle(%0) {perm=(0, 1)} : f32[2,3]@CN", "no algorithm"),
        ("%1 = dimshuffle(%0) {perm=(0, 1)} : f32[2,3]@CN by shuffle()", "must be plain"),
        ("%1 = input() {name='x'} : f32[1]", "two inputs have the same name"),
        ("%1 = elementwise(%0) {formula=add(x0, x1)} : f32[2,3]", "x1, which is not given"),
    ],
)
def test_a_broken_graph_is_refused_with_the_reason(line, message):
    with pytest.raises(InvalidIR, match=message):
        from_text(f"layoutc-ir 1\n{INPUT}\n{line}\noutput 'y' = %1")


def test_another_version_is_refused():
    with pytest.raises(InvalidIR, match="must start with"):
        from_text(f"layoutc-ir 99\n{INPUT}\noutput 'y' = %0")
