"""The classic networks whose topologies ship with the onnx package, given seeded weights."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

_FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"

NAMES = (
    "bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet",
    "squeezenet", "vgg19", "zfnet512",
)  # fmt: skip

# What a parameter does, by the op and the position at which it is read. The rest are biases.
_ROLES = {
    ("Conv", 1): "weight",
    ("Gemm", 1): "weight",
    ("Mul", 1): "scale",
    ("BatchNormalization", 1): "scale",
    ("BatchNormalization", 4): "scale",
}


def seeded(random: np.random.Generator, role: str, shape: Sequence[int]) -> NDArray[np.float32]:
    """Weights keep the signal's size and biases are small, so that logits follow the input."""
    values = random.random(shape, np.float32)
    values -= 0.5
    if role == "scale":
        return values * np.float32(0.4) + np.float32(1)
    values *= math.sqrt(24 / math.prod(shape[1:])) if role == "weight" else 0.1
    return values


def light_network(name: str) -> onnx.ModelProto:
    """The network up to its logits: a softmax would hide errors."""
    model = onnx.load(_FOLDER / f"light_{name}.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    readers = {name: (node, at) for node in graph.node for at, name in enumerate(node.input)}

    for node in list(graph.node):
        if node.op_type == "ConstantOfShape":
            shape, (reader, at) = given[node.input[0]].tolist(), readers[node.output[0]]
            used_as = shape
            while reader.op_type in ("Reshape", "Unsqueeze"):
                used_as = given[reader.input[1]].tolist() if reader.input[1:] else used_as
                reader, at = readers[reader.output[0]]
            values = seeded(random, _ROLES.get((reader.op_type, at), "bias"), used_as)
            graph.initializer.append(numpy_helper.from_array(values.reshape(shape), node.output[0]))
            graph.node.remove(node)
        elif node.op_type == "Softmax":
            graph.output[0].name = node.input[0]
            graph.node.remove(node)

    # From IR version 4 on, initializers need not be inputs, and only then are they constant.
    model.ir_version = 4
    for input in [input for input in graph.input if input.name in given]:
        graph.input.remove(input)
    return model
