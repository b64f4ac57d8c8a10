"""Shapes at run time, through the C interface and from Python."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

import layoutc
from bench import sizes
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.codegen import Destination
from layoutc.compiler import Compiler
from tests.corpus import corpus_path
from tests.networks.small import filters
from tests.support import assert_matches, normal


def test_the_promises_to_a_c_program(tmp_path):
    net = OnnxWriter()
    total = net.Add(net.input("x", ["n", 2]), net.input("y", ["n", 2]))
    flat = net.Reshape(total, np.int64([-1]))
    positive = net.Compress(flat, net.Greater(flat, np.float32(0)))
    source = net.model({"rows": net.Reshape(total, np.int64([-1, 4])), "positive": positive})
    layoutc.compile(layoutc.read(source, shapes={"n": (0, 40)}), output=tmp_path / "net.so")
    program = Path(__file__).with_name("shapes.c")
    command = ["cc", "-Wall", "-Werror", "-I.", program, "net.so", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


@pytest.fixture
def ranged(target, tmp_path):
    net = OnnxWriter()
    x = net.Relu(net.Conv(net.input("x", ["n", 3, "width"]), filters(4, 3, 3)))
    source = net.model({"y": net.Transpose(x, perm=[1, 0, 2])})
    graph = layoutc.read(source, shapes={"width": (3, 50)}, usual={"width": 10})
    Compiler(target).build(graph, Destination.checked(tmp_path / "net.so", None), [1, 4])
    return layoutc.load(tmp_path / "net.so"), OnnxRuntime(source)


def test_any_batch_at_any_size_and_a_caller_that_knows_no_shapes(ranged, tmp_path):
    model, peer = ranged
    assert (model.inputs["x"].shape, model.outputs["y"].max_shape) == ((1, 3, 10), (4, 1, 48))
    for shape in ((1, 3, 3), (7, 3, 50), (4, 3, 17), (3, 3, 4)):
        assert_matches(model.run({"x": normal(*shape)}), peer.run({"x": normal(*shape)}))
    for shape, problem in (((1, 3, 51), "is 51, and must be from 3 to 50"), ((3, 9), "1x3x3..50")):
        with pytest.raises(layoutc.LayoutcError, match=problem):
            model.run({"x": normal(*shape)})

    library, context = ctypes.CDLL(tmp_path / "net.so"), ctypes.c_void_p()
    x, y = normal(5, 3, 10), np.empty((4, 5, 8), np.float32)
    pointers = (ctypes.byref(ctypes.c_void_p(array.ctypes.data)) for array in (x, y))
    assert library.net_create(None, ctypes.byref(context)) == 0
    assert library.net_run(context, ctypes.c_int64(5), *pointers) == 0
    library.net_destroy(context)
    assert_matches({"y": y}, peer.run({"x": x}))


@pytest.mark.sweep
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("entry", sizes.MODELS, ids=lambda entry: entry.name)
def test_a_real_model_across_its_range(entry):
    source = entry.load(corpus_path(), logits=True)
    model = layoutc.compile(layoutc.read(source, shapes={source.graph.input[0].name: entry.ranges}))
    peer, random = OnnxRuntime(source), np.random.default_rng(0)
    step = 32 if entry.name == "ppocr_v3_det" else 1  # its pyramid fits few other sizes

    def drawn(size):
        return (
            size
            if isinstance(size, int)
            else int(random.integers(size[0], size[1] + 1)) // step * step
        )

    for shape in (*entry.shapes, *(tuple(map(drawn, entry.ranges)) for _ in range(20))):
        inputs = entry.inputs(shape)
        assert_matches(model.run(inputs), peer.run(inputs))
