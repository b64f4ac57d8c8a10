"""One node of onnxruntime's, read once for a range of sizes and compared with its own kernel."""

from dataclasses import dataclass, field

import numpy as np
import onnx

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.ir import interpret
from tests.support import assert_matches, normal

RANGES = {"batch": (1, 4), "length": (1, 9), "past": (0, 7), "keys": (1, 9)}
SIZES = [
    {"batch": 1, "length": 1, "past": 4, "keys": 1},
    {"batch": 3, "length": 5, "past": 0, "keys": 7},
    {"batch": 2, "length": 3, "past": 2, "keys": 4},
]


@dataclass
class Fed:
    """An input, whose dimensions may be sums and products of the names in `RANGES`.

    `between` makes it integers, with both ends included.
    """

    shape: tuple
    between: tuple = ()
    dtype: type = np.float32

    def array(self, sizes, seed):
        shape, ends = ([eval(str(x), dict(sizes)) for x in xs] for xs in (self.shape, self.between))
        if not ends:
            return normal(*shape, seed=seed).astype(self.dtype)
        return np.random.default_rng(seed).integers(*ends, shape, self.dtype, endpoint=True)


def floats(*shape):
    return Fed(shape)


def integers(*shape, between, dtype=np.int32):
    return Fed(shape, between, dtype)


@dataclass
class Case:
    """A node, whose inputs are `Fed`, arrays for weights, or "" where they are left out."""

    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: tuple = ("y",)
    domain: str = "com.microsoft"
    opset: int = 17

    def model(self):
        net = OnnxWriter(self.opset)
        names = [
            net.input(f"x{at}", x.shape, x.dtype) if isinstance(x, Fed) else x
            for at, x in enumerate(self.inputs)
        ]
        net.node(self.op, *names, domain=self.domain, **self.attributes)
        model = net.model({})
        model.graph.node[0].output[:] = self.outputs
        model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in self.outputs if x)
        return model

    def arrays(self, sizes):
        fed = ((at, x) for at, x in enumerate(self.inputs) if isinstance(x, Fed))
        return {f"x{at}": x.array(sizes, seed=at) for at, x in fed}

    def read(self, sizes=RANGES):
        used = " ".join(str(x.shape) for x in self.inputs if isinstance(x, Fed))
        return layoutc.read(self.model(), shapes={k: x for k, x in sizes.items() if k in used})

    def check(self, sizes=SIZES):
        graph, peer = self.read(), OnnxRuntime(self.model(), optimise=False)
        for arrays in map(self.arrays, sizes):
            assert_matches(interpret(graph, arrays), peer.run(arrays))
