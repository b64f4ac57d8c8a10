import numpy as np
import pytest

import layoutc
from layoutc.codegen.cpu import machine_named
from layoutc.ops import Conv, Dimshuffle
from tests.networks.small import odd_network, twin
from tests.support import assert_matches, assert_matches_onnxruntime, compiled, normal

FORCED = {
    "nchw": "NCHW",
    "nhwc": "NHWC",
    "chwn": "CHWN",
    "blocked": f"NCHW{machine_named('cpu').lanes}c",
}


def family(algorithm):
    return algorithm.rpartition("_")[2]


def convolutions(result):
    return [node for node in result.nodes if isinstance(node.op, Conv)]


@pytest.mark.parametrize("batch", [pytest.param(1, marks=pytest.mark.sweep), 5])
@pytest.mark.parametrize("layout", FORCED)
def test_a_forced_layout_is_used_by_every_kernel_on_images(layout, batch):
    result = assert_matches_onnxruntime(odd_network(batch), layout=layout)
    used = {
        str(type.layout)
        for node in result.nodes
        if not isinstance(node.op, Dimshuffle)
        for type in (node.input_types[0], node.types[0])
        if type.rank == 4 and type.shape[2:] != (1, 1)
    }
    assert used == {FORCED[layout]}
    assert len(convolutions(result)) == 5
    assert result.algorithms.count("shuffle") <= 3  # the input, the output and the dense layer
    if layout in ("nhwc", "blocked"):
        assert {"winograd", "depthwise"} <= set(map(family, result.algorithms))


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("winograd", [True, False])
def test_free_choice_reads_the_input_in_place_and_puts_channels_innermost(batch, winograd):
    result = assert_matches_onnxruntime(odd_network(batch), winograd=winograd)
    _, square, *branches = convolutions(result)
    assert result.algorithms[0] in ({"direct", "phases"} if winograd else {"direct"})
    assert result.nodes[0].input_types[0].layout.is_plain
    assert family(square.algorithm.name) == ("winograd" if winograd else "direct")
    assert str(square.input_types[0].layout) in (FORCED["nhwc"], FORCED["blocked"])
    assert [node.algorithm.name for node in branches if node.op.groups == 35] == ["depthwise"]


def test_a_channels_last_export_gets_the_kernels_of_its_clean_twin():
    clean, exported = (assert_matches_onnxruntime(twin(flag)) for flag in (False, True))

    def kernels(result):
        """Only the first kernel's input may differ: it is the caller's own array."""
        first, *rest = result.nodes
        described = [(node.op, node.algorithm, node.input_types, node.types) for node in rest]
        return [(first.op, first.algorithm, first.types), *described]

    assert kernels(exported) == kernels(clean)
    assert "shuffle" not in exported.algorithms
    x = normal(1, 3, 30, 26)
    assert_matches(exported.model.run({"x": x.transpose(0, 2, 3, 1)}), clean.model.run({"x": x}))


def test_results_do_not_depend_on_the_thread_count(tmp_path):
    layoutc.compile(odd_network(batch=5), output=tmp_path / "net.so")
    inputs = {"x": normal(5, 3, 45, 37)}
    one, *others = (layoutc.load(tmp_path / "net.so", threads=n).run(inputs) for n in (1, 2, 7))
    assert all(np.array_equal(other[name], one[name]) for other in others for name in one)


def test_compiling_twice_gives_the_same_plan():
    first, second = (compiled(twin(channels_last=False)) for _ in range(2))
    assert [(n.algorithm, n.types) for n in first.nodes] == [
        (n.algorithm, n.types) for n in second.nodes
    ]
