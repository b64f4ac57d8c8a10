"""IR text that earlier releases wrote, and the names of algorithms that their users pinned."""

import itertools
import json
import platform
import re

import numpy as np
import pytest

import layoutc
from bench.tolerance import TOLERANCES
from layoutc.extend import STANDARD, Pipeline
from layoutc.ir import from_text, interpret, to_text
from layoutc.passes import FoldConstants
from tests.support import assert_matches

STAGES = "read", "x86_64", "aarch64", "avx512", "cuda"
TEXTS = [*itertools.product(["inference", "training"], STAGES), ("inference", "cuda-fp16")]
NATIVE = platform.machine()


class Recorded:
    """One graph of a release, at one stage: as it was read, or as selected for a target."""

    def __init__(self, release, name, stage):
        self._folder = folder = release / "ir" / name
        self.weights, self.inputs, self.outputs = (
            dict(np.load(folder / f"{part}.npz")) for part in ("weights", "inputs", "outputs")
        )
        settings = json.loads((folder / "targets.json").read_text()).get(stage, {})
        self.target, self.precision = settings.get("target"), settings.get("precision", "fp32")
        self.pins = [pin.split() for pin in settings.get("pins", ())]
        self.text = (folder / f"{stage}.ir").read_text()

    def graph(self, stage):
        return from_text((self._folder / f"{stage}.ir").read_text(), self.weights)

    def assert_right(self, outputs):
        assert_matches(outputs, self.outputs, TOLERANCES[self.precision])


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.mark.parametrize(("name", "stage"), TEXTS)
def test_text_opens_whole(release, name, stage):
    recorded = Recorded(release, name, stage)
    graph = recorded.graph(stage)
    recorded.assert_right(interpret(graph, recorded.inputs))

    # Names may be new, but no node, type, layer or number of a schedule is lost.
    def facts(text):
        lines = [line for line in text.splitlines() if line.startswith("%")]
        pattern = r".* : (.+?)(?: by \w+\((.*)\))?(?: from (.*))?"
        parts = [re.fullmatch(pattern, line).groups("") for line in lines]
        return [(types, set(re.findall(r"=(\w+)", x)), layers) for types, x, layers in parts]

    for old, new in zip(facts(recorded.text), facts(to_text(graph)), strict=True):
        assert (old[0], old[2]) == (new[0], new[2])
        assert old[1] <= new[1]


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("inference", NATIVE),
        ("inference", "cuda"),
        ("training", NATIVE),
        sweep("training", "cuda"),
        sweep("inference", "cuda-fp16"),
    ],
)
def test_selected_text_compiles_with_its_own_schedules(release, request, tmp_path, name, stage):
    recorded = Recorded(release, name, stage)
    if "cuda" in stage:
        request.getfixturevalue("driver")
    graph = recorded.graph(stage)
    options = {"target": recorded.target, "precision": recorded.precision, "dump": tmp_path}
    model = layoutc.compile(graph, pipeline=Pipeline(), **options)
    recorded.assert_right(model.run(recorded.inputs))
    (selected,) = tmp_path.glob("*-select.ir")
    if recorded.precision == "fp16":  # that target folds the weights once more before it selects
        graph = FoldConstants()(graph)
    assert selected.read_text() == to_text(graph), "it was selected afresh"


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("inference", NATIVE),
        ("training", NATIVE),
        sweep("inference", "cuda"),
        sweep("training", "cuda"),
    ],
)
def test_algorithms_are_pinned_by_their_old_names(release, request, tmp_path, name, stage):
    recorded, pipeline = Recorded(release, name, stage), STANDARD
    if "cuda" in stage:
        request.getfixturevalue("driver")
    for layer, _, algorithm in recorded.pins:
        pipeline = pipeline.pinning(layer, algorithm=algorithm)
    graph = recorded.graph("read")
    model = layoutc.compile(graph, target=recorded.target, pipeline=pipeline, dump=tmp_path)
    recorded.assert_right(model.run(recorded.inputs))

    # Whatever they are called now, each pin has had an effect of its own.
    (selected,) = tmp_path.glob("*-select.ir")
    chosen = [
        re.findall(rf"= {op}\(.* by (\w+)\(.* from .*'{layer}'", selected.read_text())[0]
        for layer, op, _ in recorded.pins
    ]
    assert len(set(chosen)) == len(recorded.pins), chosen
