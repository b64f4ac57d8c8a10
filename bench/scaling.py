"""How compiling grows with the graph: `python -m bench.scaling`."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx

from bench import report
from bench.compare import command_cost
from bench.light import seeded
from bench.writer import OnnxWriter

_NODES_PER_BLOCK = 10


def deep_network(nodes: int) -> onnx.ModelProto:
    """Residual blocks with two branches, of several widths."""
    net, random = OnnxWriter(), np.random.default_rng(0)

    def conv(x: str, inputs: int, filters: int, size: int) -> str:
        weights = seeded(random, "weight", (filters, inputs, size, size))
        return str(net.Conv(x, weights, pads=[size // 2] * 4))

    x = net.input("x", [1, 32, 14, 14])
    for block in range(nodes // _NODES_PER_BLOCK):
        width = 16 + 8 * (block % 5)
        pooled = net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
        branches = net.Relu(conv(x, 32, width, 3)), net.Relu(conv(pooled, 32, 16, 1))
        y = conv(net.Concat(*branches, axis=1), width + 16, 32, 1)
        x = net.Tanh(net.Add(net.Mul(y, np.float32(0.1)), x))
    return net.model({"y": x})


def main() -> None:
    rows = []
    for nodes in (500, 5000):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["LAYOUTC_CACHE"] = folder
            onnx.save(deep_network(nodes), model := Path(folder, "model.onnx"))
            seconds, megabytes = command_cost("compile", model, "-o", Path(folder, "model.so"))
        rows.append([f"{nodes:,}", f"{seconds:.1f}", f"{megabytes:.0f}"])
    print(text := report.table(["Nodes", "Compile, s", "Its peak, MB"], rows))
    report.replace_section("scaling", text)


if __name__ == "__main__":
    main()
