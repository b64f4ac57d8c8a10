"""Depthwise convolution on halves."""

import pytest

from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc.passes import STANDARD
from tests.networks.small import filters
from tests.support import assert_matches, compiled, normal


@pytest.mark.parametrize(
    ("precision", "arch"),
    [("bf16", "sm_80"), pytest.param("fp16", "sm_75", marks=pytest.mark.sweep)],
)
def test_a_padded_layer_reads_vectors_of_halves(cuda, precision, arch):
    net, pipeline, inputs = OnnxWriter(), STANDARD, {"x": normal(2, 24, 9, 7)}
    x = net.input("x", [2, 24, 9, 7])
    for seed in range(2):
        x = net.Conv(x, filters(24, 1, 3, 3, seed=seed), pads=[1] * 4, group=24)
        pipeline = pipeline.pinning(x, layout="nhwc", algorithm="depthwise")
    model = net.model({"y": x})
    result = compiled(model, cuda(precision, arch), pipeline=pipeline)
    _, second = (node for node in result.nodes if node.algorithm.name == "depthwise")
    assert second.input_types[0].dtype.is_half
    assert_matches(result.model.run(inputs), OnnxRuntime(model).run(inputs), TOLERANCES[precision])
