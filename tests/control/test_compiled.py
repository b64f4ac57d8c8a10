"""Branches and loops in libraries."""

import numpy as np
import pytest

import layoutc
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.insight.explanation import explain
from layoutc.insight.text import render
from layoutc.insight.verification import verify_model
from layoutc.ops import Conv, Dimshuffle
from layoutc.passes import STANDARD
from layoutc.passes.rewriter import rule
from layoutc.runtime.profiler import Profiler
from tests.control.models import CASES, TRIP, parsed
from tests.support import compiled, normal

QUICK = ("swapping", "until small", "found in a branch")


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.sweep) for x in CASES]
)
def test_it_agrees_with_onnxruntime(name, target):
    CASES[name].check(compiled(CASES[name].read(), target).model.run)


def planned(name, pipeline=STANDARD):
    return Compiler(target_named("cpu", "fp32"), pipeline=pipeline).program(CASES[name].read())


def test_a_body_has_blocked_layouts_and_packed_weights_and_copies_nothing():
    program = planned("convs in a loop")
    first, second = (node for node in program.nodes if isinstance(node.op, Conv))
    assert not first.output.type.layout.is_plain
    assert all(node.inputs[1].constant is not None for node in (first, second))
    copies = [x for x in program.nodes if isinstance(x.op, Dimshuffle)]
    assert sum(x.input_types == x.types for x in copies) == 1  # of the input, before the loop


def test_pins_and_a_users_passes_reach_into_bodies():
    seen = set()
    pipeline = STANDARD.then(rule(lambda node, _: seen.update(node.sources)))
    program = planned("convs in a loop", pipeline.pinning("mix", algorithm="im2col"))
    assert {"widen", "mix"} <= seen
    assert [x.sources[1] for x in program.nodes if x.algorithm.name == "im2col"] == ["mix"]
    with pytest.raises(layoutc.LayoutcError, match="layer 'mix' cannot use pooling"):
        planned("convs in a loop", STANDARD.pinning("mix", algorithm="pooling"))


def test_explain_shows_the_layers_of_bodies():
    explanation = explain(CASES["nested"].read(), Compiler(target_named("cpu", "fp32")))
    assert [x.op for x in explanation.steps if x.op in ("if", "loop")] == ["loop", "if", "loop"]
    assert "mat_mul f32[4,6] from 'y', 'next', 'lowered', 'm'" in render(explanation)


def test_tuning_is_refused():
    with pytest.raises(layoutc.LayoutcError, match="tuning cannot measure <loop from 'y'>"):
        layoutc.compile(CASES["nested"].read(), tune=True)


SEARCH = f"""(float[5] x) => (int64 y) {{
    y = Loop("", yes, zero) <body = b {TRIP} int64 at) => (bool more, int64 next) {{
        value = Gather(x, at)  step = Cast<to=7>(value)  next = Add(at, step)
        more = Greater(value, half) }}> }}"""


@pytest.mark.timeout(120)
def test_a_bad_index_ends_a_loop_that_nothing_else_would(target):
    model = compiled(parsed(SEARCH), target).model
    with pytest.raises(layoutc.LayoutcError, match="index"):
        model.run({"x": np.ones(5, np.float32)})
    assert model.run({"x": np.float32([1, 2, 1, 0, 1])})["y"] == 3


@pytest.mark.sweep
def test_a_guard_in_a_body_fails_only_the_runs_that_reach_it(target):
    model = compiled(CASES["while large"].read(), target).model
    with pytest.raises(layoutc.LayoutcError, match="more trips than its bound of 21"):
        model.run({"x": np.float32([0, 0, 0, 1e9])})
    CASES["while large"].check(model.run)


@pytest.mark.sweep
def test_a_profile_adds_up_the_trips(tmp_path):
    layoutc.compile(CASES["convs in a loop"].read(), output=tmp_path / "model.so")

    def time_of_mix(count):
        inputs = {"x": normal(1, 32, 12, 12), "count": np.array(count)}
        profiler = Profiler(tmp_path / "model.so", 1, inputs=inputs)
        times = np.min([profiler.milliseconds() for _ in range(5)], axis=0)
        return sum(t for t, x in zip(times, profiler.kernels, strict=True) if "mix" in x.sources)

    assert 0 == time_of_mix(0) < 10 * time_of_mix(1) < time_of_mix(100)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["merged decoder", "breaking", "growing cache", "per image"])
def test_verify_accepts_it(name):
    assert verify_model(CASES[name].read(), Compiler(target_named("cpu", "fp32")), {}).is_right
