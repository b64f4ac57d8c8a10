"""A damaged file is refused with a message, or compiles. Nothing else may come of it."""

import random
import re
import resource
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.codegen import plan_program, target_named
from layoutc.compiler import Compiler
from layoutc.passes.blank_weights import BlankWeights
from tests.caffe.nets import caffemodel, read
from tests.support import normal
from tests.trust.random_graphs import RandomGraph

DEFINITION = """
input: "data" input_shape { dim: 1 dim: 2 dim: 9 dim: 8 }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 4 kernel_size: 3 pad: 1 stride: 1 group: 2 } }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
        pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 } }
layer { name: "lrn" type: "LRN" bottom: "pool" top: "lrn" lrn_param { local_size: 3 } }
layer { name: "tile" type: "Tile" bottom: "lrn" top: "tile" tile_param { axis: 1 tiles: 1 } }
layer { name: "ip" type: "InnerProduct" bottom: "tile" top: "ip"
        inner_product_param { num_output: 2 } }
"""
WEIGHTS = {"conv": [normal(4, 1, 3, 3), normal(4)], "ip": [normal(2, 100), normal(2)]}
NUMBERS = 0, -1, 2, 7, 2**31 - 1, 2**32 - 1, 2**40, -(2**62)
SEEDS = [[*range(150), 206, 671, 1161], pytest.param(range(150, 3000), marks=pytest.mark.sweep)]


@contextmanager
def refusal_or_success(seed):
    """Within 3 GB more than the process has."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (3 << 30), before[1]))
    try:
        with suppress(layoutc.LayoutcError), warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        raise AssertionError(f"seed {seed}") from error
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def schedule(graph):
    """All of a compile but LLVM and the linker."""
    compiler = Compiler(target_named("cpu"))
    selected = compiler.optimised(graph, compiler.select, BlankWeights())
    return plan_program(selected, compiler.target.kernels)


def with_bytes_damaged(content, rng):
    damaged = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        # The structure is at the ends of a file, and weights lie between.
        at = rng.choice(
            [rng.randrange(min(len(damaged), 400)), -1 - rng.randrange(min(len(damaged), 200))]
        )
        damaged[at : at + rng.choice((1, 1, 1, 0, 9)) or None] = rng.randbytes(1)
    return bytes(damaged)


def with_a_number_damaged(model, rng):
    attributes = [x for node in model.graph.node for x in node.attribute]
    tensors = [x for x in model.graph.initializer if x.data_type == onnx.TensorProto.INT64]
    dimensions = list(model.graph.input[0].type.tensor_type.shape.dim)
    match rng.choice([*attributes, *tensors, *dimensions]), rng.choice(NUMBERS):
        case onnx.AttributeProto(ints=[_, *_]) as attribute, number:
            attribute.ints[rng.randrange(len(attribute.ints))] = number
        case onnx.AttributeProto() as attribute, number:
            attribute.i = number
        case onnx.TensorProto() as tensor, number:
            tensor.raw_data = tensor.raw_data[:-8] + np.int64(number).tobytes()
        case dimension, number:
            dimension.dim_value = number
    return model.SerializeToString()


@pytest.mark.parametrize("seeds", SEEDS)
def test_onnx(seeds, tmp_path):
    outcomes = []
    for seed in seeds:
        model, rng = RandomGraph(seed).model(), random.Random(seed)
        damaged = (
            with_a_number_damaged(model, rng)
            if seed % 2
            else with_bytes_damaged(model.SerializeToString(), rng)
        )
        (tmp_path / "net.onnx").write_bytes(damaged)
        with refusal_or_success(seed):
            outcomes.append(schedule(layoutc.read(tmp_path / "net.onnx")))
    assert 0 < len(outcomes) < len(seeds)


@pytest.mark.parametrize("seeds", SEEDS)
def test_caffe(seeds, tmp_path):
    outcomes = []
    for seed in seeds:
        rng, definition, weights = random.Random(seed), DEFINITION.encode(), caffemodel(WEIGHTS)
        if seed % 3 == 0:
            number = rng.choice(list(re.finditer(rb"\d+", definition)))
            definition = b"%b%d%b" % (
                definition[: number.start()],
                rng.choice(NUMBERS),
                definition[number.end() :],
            )
            weights = None
        elif seed % 3 == 1:
            definition = with_bytes_damaged(definition, rng)
        else:
            weights = with_bytes_damaged(weights, rng)
        with refusal_or_success(seed):
            outcomes.append(
                schedule(read(tmp_path, definition, weights, random_weights=not weights))
            )
    assert 0 < len(outcomes) < len(seeds)


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda net: net.input("big", [2**21, 2**21]), "limit is 1,099,511,627,776 elements"),
        (lambda net: net.input("deep", [1] * 30), "rank 30"),
        (lambda net: net.ConstantOfShape(np.int64([2**33])), "would make a constant"),
        (lambda net: net.Range(*np.int64([0, 2**35, 1])), "would make a constant"),
        (lambda net: net.Expand(np.float32(1), np.int64([2**33])), "would make a constant"),
        (
            lambda net: net.MatMul(*[net.ConstantOfShape(np.int64([9000] * 2))] * 2),
            "folding constants",
        ),
    ],
)
def test_what_is_beyond_a_limit_is_refused(make, phrase):
    net = OnnxWriter()
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        layoutc.read(net.model({"y": make(net)}))


def test_functions_that_double_at_each_call_are_refused(monkeypatch):
    monkeypatch.setattr("layoutc.building.limits.MAX_NODES", 1000)
    make, opsets = onnx.helper.make_node, [onnx.helper.make_opsetid(x, 17) for x in ("", "own")]
    net = OnnxWriter()
    model = net.model({"y": net.Relu(net.input("x", [1]))})
    model.graph.node[0].op_type, model.graph.node[0].domain = "f40", "own"
    for level in range(41):
        op, domain = (f"f{level - 1}", "own") if level else ("Identity", "")
        body = [make(op, ["a"], ["b"], domain=domain), make(op, ["b"], ["c"], domain=domain)]
        model.functions.append(
            onnx.helper.make_function("own", f"f{level}", ["a"], ["c"], body, opsets)
        )
    with pytest.raises(layoutc.LayoutcError, match="over 1,000 nodes"):
        layoutc.read(model)
