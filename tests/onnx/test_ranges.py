"""How ranges, named dimensions and usual sizes settle the inputs' shapes."""

import numpy as np
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.cli.options import extents_of
from layoutc.errors import UsageError
from layoutc.ir import interpret
from layoutc.ir.sizes import highest, lowest, usual

CACHE = {
    "ids": ["batch", "new"],
    "mask": ["batch", "past + new"],
    "key": ["batch", 2, "past", 4],
    "value": ["batch", 2, "past", 4],
}


def model_of(declared):
    net = OnnxWriter()
    return net.model({f"{k}_out": net.Relu(net.input(k, x)) for k, x in declared.items()})


def shapes_of(declared, **options):
    return {k: x.shape for k, x in layoutc.read(model_of(declared), **options).inputs.items()}


def span(size):
    return lowest(size), usual(size), highest(size)


def test_a_pair_is_inclusive_and_a_range_keeps_its_step():
    options = {"shapes": {"x": (1, (0, 9), range(5, 30, 8))}, "usual": {"x": (1, 7, 13)}}
    one, rows, columns = shapes_of({"x": ["n", "rows", None]}, **options)["x"]
    assert (one, span(rows), span(columns)) == (1, (0, 7, 9), (5, 13, 29))
    assert (str(rows), str(columns)) == ("rows", "8*x_2+5")


def test_a_name_is_settled_once_and_an_expression_follows():
    shapes = shapes_of(CACHE, shapes={"past": (0, 99), "ids": (1, (1, 8))}, usual={"past": 50})
    assert shapes["key"] == shapes["value"]
    assert span(shapes["key"][2]) == (0, 50, 99)
    assert span(shapes["mask"][1]) == (1, 50 + usual(shapes["ids"][1]), 107)
    fixed = shapes_of(CACHE, shapes={"past": 0, "new": 5})
    assert (fixed["mask"], fixed["key"]) == ((1, 5), (1, 2, 0, 4))


@pytest.mark.parametrize("placeholder", ["?", "-1", "None"])
def test_a_placeholder_is_no_name(placeholder):
    shape = shapes_of({"x": [placeholder] * 3}, shapes={"x": (1, (2, 9), (2, 9))})["x"]
    assert shape[1] != shape[2]


def test_one_number_fills_a_constant_of_any_size():
    model = model_of({"a": [1, "n"], "b": [1, "n"]})
    graph = layoutc.read(model, shapes={"n": (1, 9)}, constants={"b": 2})
    assert interpret(graph, {"a": np.ones((1, 3))})["b_out"].tolist() == [[2, 2, 2]]


def test_the_flags_that_an_error_shows_are_enough():
    with pytest.raises(layoutc.LayoutcError, match=r"--shape new=1\.\.512 --shape past=0\.\.512$"):
        shapes_of(CACHE)
    with pytest.raises(layoutc.LayoutcError, match=r"--shape x=1x3x32\.\.1024x32\.\.1024$"):
        shapes_of({"x": ["n", 3, "h", "w"]})


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (
            {"shapes": {"a": (1, (1, 8)), "b": (1, (1, 9))}},
            r"'n' is given as 1\.\.8, and as 1\.\.9",
        ),
        ({"shapes": {"n": 4, "b": (1, 5)}}, "'n' is given as 4, and as 5"),
        ({"shapes": {"m": 4}}, "inputs are 'a', 'b', and its named dimensions are 'n'"),
        ({"shapes": {"n": (9, 2)}}, "from 9 down to 2"),
        ({"shapes": {"n": (-1, 2)}}, "sizes of 0 or more"),
        ({"shapes": {"n": 2.5}}, "sizes of 0 or more"),
        ({"shapes": {"a": range(1, 3)}}, "an entry for each axis"),
        ({"shapes": {"n": range(2, 9, 2)}, "usual": {"n": 5}}, r"its sizes, 2\.\.8:2, not 5"),
        ({"shapes": {"n": (2, 9)}, "usual": {"a": (2, 5)}}, "usual size of axis 0 of 'a'"),
    ],
)
def test_bad_ranges_are_refused(options, problem):
    with pytest.raises(UsageError, match=problem):
        shapes_of({"a": [1, "n"], "b": [1, "n"]}, **options)


@pytest.mark.parametrize("between", ["x", "X", "\u00d7", ",", " ", ", ", " x "])
def test_the_flag_is_read_however_it_is_typed(between):
    text = between.join(["1", "0..9", "32..96:32"])
    assert extents_of("--shape", text, "") == (1, range(10), range(32, 97, 32))


@pytest.mark.parametrize("text", ["", "1x", "1..", "1..9:0", "-1x3", "1...4", "3:2"])
def test_a_flag_that_is_no_shape_is_refused(text):
    with pytest.raises(UsageError, match="--shape takes sizes"):
        extents_of("--shape", text, "1x3")


def test_training_refuses_ranges():
    with pytest.raises(UsageError, match="no ranges"):
        layoutc.Trainer(model_of({"x": ["n", "m"]}), batch=2, base_lr=0.1, shape=((1, 4),))
