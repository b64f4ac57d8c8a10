"""Branches, loops and sequences as they are read, on the interpreter."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import layoutc
from layoutc.building.trainable import Trainable
from layoutc.frontends.onnx.training import import_trainable
from layoutc.ir import from_text, interpret, to_text
from layoutc.ir.control import all_nodes
from layoutc.ir.verifier import verify_symbols
from layoutc.ops import Conv, If, Loop, ReadSize
from layoutc.passes import STANDARD
from layoutc.passes.checked import run_checked
from layoutc.passes.pipeline import steps_of
from tests.control.models import CASES, TRIP, UNTIL_SMALL, WHILE_LARGE, Case, parsed
from tests.support import normal


@pytest.mark.parametrize("name", CASES)
def test_it_is_right_through_the_passes_and_the_text(name):
    graph, weights = CASES[name].read(), {}
    for step in steps_of(STANDARD):
        graph = run_checked(*step, graph)
    verify_symbols(graph)
    text = to_text(graph, weights)
    again = from_text(text, weights)
    assert to_text(again) == text
    CASES[name].check(partial(interpret, again))


def ops_of(graph, kind):
    return [node.op for node in all_nodes(graph) if isinstance(node.op, kind)]


@pytest.mark.parametrize("name", ["branch on the batch", "recurrent", "counted while", "scan"])
def test_what_follows_from_shapes_reads_nothing_back(name):
    graph = CASES[name].read()
    assert ops_of(graph, If | Loop) and not ops_of(graph, ReadSize)


@pytest.mark.parametrize(("steps", "loops"), [(0, 0), (1, 0), (6, 0), (50, 1)])
def test_a_short_loop_is_unrolled(steps, loops):
    inputs = {"x": normal(steps, 1, 4), "start": normal(1, 8)}
    case = replace(CASES["recurrent"], runs=[inputs], options={"shapes": {"steps": steps}})
    graph = case.read()
    assert len(ops_of(graph, Loop)) == loops
    case.check(partial(interpret, graph))


def test_a_weight_that_is_only_handed_on_stays_a_constant():
    convs = [x for x in all_nodes(CASES["convs in a loop"].read()) if isinstance(x.op, Conv)]
    assert [x.inputs[1].constant is not None for x in convs] == [True, True]


def test_a_counter_that_ends_a_loop_gives_fixed_shapes():
    graph = layoutc.read(CASES["counted while"].model, shapes={"n": 30})
    assert graph.outputs["all"].shape == (30, 3) and graph.outputs["trips"].constant == 30


def test_a_loop_may_make_no_more_trips_than_its_bound():
    with pytest.raises(layoutc.LayoutcError, match="more trips than its bound of 21"):
        interpret(CASES["while large"].read(), {"x": np.float32([0, 0, 0, 2**21 + 1])})


def test_the_body_ends_a_loop_that_is_given_no_condition():
    case = replace(
        CASES["until small"], model=parsed(UNTIL_SMALL.replace("most, enter", 'most, ""'))
    )
    case.check(partial(interpret, case.read()))


SQUEEZE = """(float[2,n] x, bool flag) => (float[2] y) {
    n = Shape<start=1>(x)  single = Equal(n, second)
    y = If(CONDITION) <then_branch = a () => (float[2] p) { p = Squeeze(x, second) },
                       else_branch = b () => (float[2,n] q) { q = Identity(x) }> }"""


def test_of_branches_that_differ_in_rank_the_usual_one_is_taken():
    model = parsed(SQUEEZE.replace("CONDITION", "single"))
    graph = layoutc.read(model, shapes={"n": (1, 9)})
    assert interpret(graph, {"x": normal(2, 5), "flag": np.array(True)})["y"].shape == (2, 5)
    with pytest.raises(layoutc.LayoutcError, match="'y' must take its else_branch"):
        interpret(graph, {"x": normal(2, 1), "flag": np.array(True)})


def test_a_branch_that_does_not_fit_the_shapes_fails_only_when_it_is_taken():
    with pytest.warns(UserWarning, match="then_branch cannot be compiled"):
        graph = layoutc.read(parsed(SQUEEZE.replace("CONDITION", "flag")), shapes={"n": 3})
    assert interpret(graph, {"x": normal(2, 3), "flag": np.array(False)})["y"].shape == (2, 3)
    with pytest.raises(layoutc.LayoutcError, match="Squeeze node 'p'"):
        interpret(graph, {"x": normal(2, 3), "flag": np.array(True)})


DOUBLING = f"""(float[2] x) => (float[?] y) {{
    count = Constant<value_int=9>()
    y = Loop(count, yes, x) <body = b {TRIP} float[?] h) => (bool more, float[?] next) {{
        next = Concat<axis=0>(h, h)  more = Identity(go) }}> }}"""


def test_a_loop_that_cannot_run_as_one_is_unrolled():
    case = Case(parsed(DOUBLING), [{"x": normal(2)}])
    case.check(partial(interpret, case.read()))


@pytest.mark.parametrize(
    ("text", "shapes", "message"),
    [
        (SQUEEZE.replace("CONDITION", "flag"), {"n": 1}, r"f32\[2\] and .*--constant flag=VALUE"),
        (WHILE_LARGE, {}, "Loop node 'halving'.* --bound halving=0..N"),
        (
            DOUBLING.replace("Constant<value_int=9>()", "Size(x)").replace("[2]", "[n]"),
            {"n": (1, 9)},
            "Loop node 'y': a trip turns",
        ),
        (
            "(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }",
            {},
            "'y' is a sequence",
        ),
        (
            "(seq(float[2]) x) => (float[2] y) { y = SequenceAt(x, zero) }",
            {},
            "input 'x': it is not a tensor",
        ),
        (
            "(float[2] x) => (float[2] y) { s = SequenceConstruct(x)  y = SequenceAt(s, one) }",
            {},
            "a sequence of 1 has no element 1",
        ),
        (
            "(float[2] x) => (float[2] y) { s = SequenceConstruct(x)  y = Relu(s) }",
            {},
            "Relu node 'y': 's' is a sequence",
        ),
    ],
    ids=lambda value: "model" if "=>" in value else None,
)
def test_a_refusal_names_its_cause(text, shapes, message):
    with pytest.raises(layoutc.LayoutcError, match=message):
        layoutc.read(parsed(text), shapes=shapes)


def test_a_run_time_branch_cannot_be_trained():
    model = parsed(
        """(float[2,4] x) => (float[2,4] y) {
        total = ReduceSum<keepdims=0>(x)  large = Greater(total, half)
        y = If(large) <then_branch = a () => (float[2,4] p) { p = Neg(x) },
                       else_branch = b () => (float[2,4] q) { q = Abs(x) }> }"""
    )
    with pytest.raises(layoutc.LayoutcError, match=r"If node 'y': .* cannot be trained"):
        import_trainable(model, Trainable({}, is_training=True), {"x": (2, 4)})


def test_the_manual_has_a_loop_that_runs():
    page = (Path(__file__).parents[2] / "docs" / "ir.md").read_text()
    text, x = page[page.index("layoutc-ir 2") :].partition("```")[0], normal(5, 2)
    assert to_text(from_text(text)) == text
    assert np.allclose(interpret(from_text(text), {"x": x})["totals"][:, 0], x.cumsum(0))
    with pytest.raises(layoutc.LayoutcError, match="a body is not closed"):
        from_text(text.partition("\n}")[0])
