"""The networks that ship with the onnx package, and a trained one."""

import numpy as np
import pytest

import layoutc
from bench.light import NAMES, light_network
from bench.peers import OnnxRuntime
from bench.resnet18 import REPOSITORY, resnet18, trained_weights
from bench.tolerance import relative_error
from tests.support import assert_matches, compiled, random_inputs

# Their only 3×3 convolutions are strided or depthwise.
WITHOUT_WINOGRAD = {"shufflenet"}
QUICKEST = {"shufflenet", "squeezenet"}  # the others are for the sweep


def check_with_winograd_on_and_off(name, model):
    graph, peer = layoutc.read(model), OnnxRuntime(model)
    inputs = random_inputs(graph)
    expected = peer.run(inputs)
    (logits,) = expected.values()
    (mirrored,) = peer.run({key: np.flip(x).copy() * 2 for key, x in inputs.items()}).values()
    assert relative_error(mirrored, logits) > 0.01, "the logits must depend on the input"
    del peer
    for winograd in (True, False):
        result = compiled(graph, winograd=winograd)
        assert_matches(result.model.run(inputs), expected)
        assert result.program.arena_bytes <= 1.15 * result.program.live_bytes
        assert ("winograd" in " ".join(result.algorithms)) == (
            winograd and name not in WITHOUT_WINOGRAD
        )


@pytest.mark.xdist_group("large models")
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.sweep] * (x not in QUICKEST)) for x in NAMES]
)
def test_light_network(name):
    check_with_winograd_on_and_off(name, light_network(name))


def test_trained_resnet18():
    if (weights := trained_weights()) is None:
        pytest.skip(f"{REPOSITORY} cannot be downloaded")
    check_with_winograd_on_and_off("resnet18", resnet18(weights))
