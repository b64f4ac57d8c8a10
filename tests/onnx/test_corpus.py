import pytest

import layoutc
from bench.corpus import MODELS
from bench.peers import OnnxRuntime
from tests.corpus import corpus_path
from tests.support import assert_matches, compiled

SLOWEST = {"basic_pitch", "ppocr_v3_det", "sinet", "yolox_nano"}
CASES = [
    pytest.param(
        entry,
        which,
        id=f"{entry.name}-{which}",
        marks=[pytest.mark.sweep] if which or entry.name in SLOWEST else [],
    )
    for entry in MODELS
    for which in range(len(entry.shapes) or 1)
]


@pytest.mark.parametrize(("entry", "which"), CASES)
def test_it_matches_onnxruntime(entry, which):
    model = entry.load(corpus_path(), logits=True)
    graph = layoutc.read(model, shapes=entry.shapes_for(model, which))
    inputs = entry.inputs(graph)
    actual = compiled(graph).model.run(inputs)
    assert_matches(actual, OnnxRuntime(model).run(inputs), entry.tolerance)
