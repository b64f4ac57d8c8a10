"""The CUDA target."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from layoutc.codegen.cuda.conv.depthwise import Sliding
from layoutc.codegen.cuda.conv.fused_winograd import FusedWinograd
from layoutc.codegen.cuda.conv.implicit_gemm import Implicit
from layoutc.codegen.cuda.conv.weight_transform import WeightTransform
from layoutc.codegen.cuda.conv.winograd import Winograd
from layoutc.codegen.cuda.emit.c_source import program_source
from layoutc.codegen.cuda.emit.nvcc import find_nvcc
from layoutc.codegen.cuda.emit.source import module_source
from layoutc.codegen.cuda.gemm.dense import Dense, Dot
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.kernels.copy import Copy, Shuffle
from layoutc.codegen.cuda.kernels.elementwise import Map
from layoutc.codegen.cuda.kernels.indexing import Checking, Gathering, Resampling
from layoutc.codegen.cuda.kernels.pooling import Pooling
from layoutc.codegen.cuda.kernels.reduction import Reduction
from layoutc.codegen.cuda.kernels.rnn import Stepping
from layoutc.codegen.cuda.kernels.scan import Heap, Running
from layoutc.codegen.cuda.kernels.unpooling import Unpooling
from layoutc.codegen.kernel.routine import Launch, Routine
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.target import Target, WeightOffset
from layoutc.errors import ModelError
from layoutc.ir import Layout, Node, TensorType
from layoutc.passes import ExpandGradients, FoldConstants, Pass, StoreHalves
from layoutc.passes.selection import Candidate

KERNELS = (
    Checking, Copy, Dense, Dot, FusedWinograd, Gathering, Heap, Implicit, Map, Pooling, Reduction,
    Resampling, Running, Shuffle, Sliding, Stepping, Unpooling, WeightTransform, Winograd,
)  # fmt: skip

# Starting nvcc takes as long as two kernels do. A fixed count keeps builds repeatable.
_KERNELS_PER_MODULE = 12

# Indices have 32 bits, and must not overflow in a tile or a window that overhangs.
MAX_ELEMENTS = 2**31 - 2**24


class CudaTarget(Target[Gpu]):
    runtime = "cuda"

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu, KERNELS)

    @property
    def passes(self) -> Sequence[Pass]:
        halving = (StoreHalves(), FoldConstants()) if self.machine.precision == "fp16" else ()
        return (ExpandGradients(), *halving)

    def copy(self, source: TensorType, layout: Layout) -> Candidate:
        shuffle = Shuffle(self.machine)
        return shuffle.offer([source.layout], [layout], shuffle.cost(source))

    def lower(self, node: Node) -> Routine:
        routine = super().lower(node)
        for type in routine.types:
            if type.nbytes // type.dtype.numpy.itemsize > MAX_ELEMENTS:
                raise ModelError(
                    f"{node} needs a tensor of {type}, and on CUDA one holds at most "
                    f"{MAX_ELEMENTS:,} elements. Compile for a smaller batch."
                )
        return routine

    def kernel_jobs(self, symbols: Mapping[Launch, str], folder: Path) -> list[Callable[[], None]]:
        def build(module: Mapping[Launch, str], source: Path) -> None:
            source.write_text(module_source(module))
            find_nvcc().build(source, self.machine)

        modules = enumerate(_modules(symbols))
        return [partial(build, module, folder / f"module{at}.cu") for at, module in modules]

    def program_source(
        self, bundle: Bundle, symbols: Mapping[Launch, str], weight: WeightOffset
    ) -> str:
        return program_source(bundle, self.machine, find_nvcc().major, _modules(symbols), weight)


def _modules(symbols: Mapping[Launch, str]) -> list[dict[Launch, str]]:
    items, count = list(symbols.items()), -(-len(symbols) // _KERNELS_PER_MODULE)
    return [dict(items[at::count]) for at in range(count)]
