"""Our main loops beside CUTLASS's, for the same problem and tile. Nothing is timed.

Instructions, registers and spills are read from the cubins. Bank conflicts and coalescing are
counted as the stand-in driver runs the kernels, whose results are checked too.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.gpu.networks import NETWORKS
from bench.sass.cutlass import CutlassHopperKernel, CutlassKernel, Tiling
from bench.sass.layers import BATCH, Counts, counted, gemm_shape, heaviest_layers, machine_code
from bench.sass.listing import Listing
from bench.tolerance import TOLERANCES
from layoutc.codegen.cuda import Gpu, Precision, cuda_target, gpu_named
from layoutc.codegen.cuda.gemm.base import CudaGemm
from layoutc.codegen.cuda.gemm.problem import GemmProblem, MathInstruction
from layoutc.codegen.cuda.hopper.base import K_BLOCK_BYTES, CudaWgmma
from layoutc.codegen.cuda.target import KERNELS
from layoutc.ir import Node
from layoutc.ops import Contraction, Conv

MOST_RATIO = 1.15
_PRECISIONS: dict[str, tuple[Precision, ...]] = {
    "sm_75": ("fp32", "fp16"),
    "sm_80": ("fp32", "tf32", "fp16"),
    "sm_90a": ("tf32", "fp16"),
}
BUILDS = {
    f"{architecture}-{precision}": gpu_named(f"cuda:{architecture}", precision)
    for architecture, precisions in _PRECISIONS.items()
    for precision in precisions
}
_LAYER_COLUMNS = (
    "Network", "Layer", "Kernel", "Tile", "Ours", "CUTLASS", "Ratio", "Registers", "Stack",
    "Conflicts", "Coalescing", "Error",
)  # fmt: skip
_SUMMARY_COLUMNS = (
    "Target", "Precision", "Median ratio", "Worst ratio", "Most registers", "Spills",
    "Bank conflicts", "Least coalescing",
)  # fmt: skip


@dataclass(frozen=True)
class LayerReport:
    """One layer, by our kernel and by CUTLASS's."""

    network: str
    node: Node
    tiling: Tiling
    ours: Listing
    theirs: Listing
    counts: Counts

    @property
    def ratio(self) -> float:
        return self.ours.instructions_per_product / self.theirs.instructions_per_product

    def falls_short(self, gpu: Gpu) -> bool:
        is_right = self.counts.error <= TOLERANCES[gpu.precision]
        is_clean = not self.ours.stack and not self.counts.conflicts
        return not (is_right and is_clean and self.ratio <= MOST_RATIO)

    def cells(self) -> list[object]:
        assert self.node.algorithm
        layer = " by ".join("×".join(map(str, value.shape)) for value in self.node.inputs[:2])
        loops = (f"{code.instructions_per_product:.2f}" for code in (self.ours, self.theirs))
        return [
            *(self.network, layer, self.node.algorithm.name, self.tiling, *loops),
            *(f"{self.ratio:.2f}", self.ours.registers, self.ours.stack, self.counts.conflicts),
            *(f"{self.counts.coalescing:.0%}", f"{self.counts.error:.0e}"),
        ]


def reports(network: str, gpu: Gpu) -> Iterator[LayerReport]:
    nodes = heaviest_layers(NETWORKS[network](BATCH), cuda_target(gpu))
    for node, ours in zip(nodes, machine_code(nodes, gpu), strict=True):
        peer = _peer_of(node, gpu)
        yield LayerReport(network, node, peer.tiling, ours, peer.listing(), counted(node, gpu))


def _peer_of(node: Node, gpu: Gpu) -> CutlassKernel | CutlassHopperKernel:
    assert node.algorithm and isinstance(node.op, Contraction)
    kind = next(kind for kind in KERNELS if kind.name == node.algorithm.name)
    kernel, (data, weights, *_) = kind.configured(gpu, node.algorithm), node.input_types
    instruction = MathInstruction.of(node.op, data, gpu)
    if isinstance(kernel, CudaWgmma):
        k = K_BLOCK_BYTES // instruction.itemsize
        tiling = Tiling(kernel.tile_m, kernel.tile_n, k, kernel.tile_warps, 1, kernel.stages)
        return CutlassHopperKernel(instruction.name, tiling)

    assert isinstance(kernel, CudaGemm)
    own = kernel.tiling(GemmProblem(1, *gemm_shape(node), instruction))
    tiling = Tiling(own.tile_m, own.tile_n, own.block_k, own.warps_m, own.warps_n, own.stages)
    # For a 1×1 convolution that skips no pixel, CUTLASS's plain GEMM is the leaner.
    is_conv = isinstance(node.op, Conv) and data.shape[2:] != node.output.shape[2:]
    has_taps = weights.size > weights.shape[0] * weights.shape[1]
    channels = data.shape[1] if is_conv or has_taps else None
    return CutlassKernel(gpu.capabilities[0], instruction.name, tiling, channels)


def _row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _heading(columns: Sequence[str]) -> str:
    return f"\n{_row(columns)}\n{_row(['---'] * len(columns))}"


def _summary(build: str, layers: Sequence[LayerReport]) -> list[object]:
    ratios = sorted(layer.ratio for layer in layers)
    return [
        *build.split("-"),
        f"{ratios[len(ratios) // 2]:.2f}",
        f"{ratios[-1]:.2f}",
        max(layer.ours.registers for layer in layers),
        sum(layer.ours.stack > 0 for layer in layers),
        sum(layer.counts.conflicts for layer in layers),
        f"{min(layer.counts.coalescing for layer in layers):.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["resnet50", "vgg19"])
    parser.add_argument("--builds", nargs="+", choices=BUILDS, default=list(BUILDS))
    options, summaries, short = parser.parse_args(), [], 0
    for build in options.builds:
        print(f"\n{build}, in instructions for each product:\n{_heading(_LAYER_COLUMNS)}")
        gpu, layers = BUILDS[build], []
        for layer in (x for network in options.networks for x in reports(network, gpu)):
            print(_row(layer.cells()), *["falls short"] * layer.falls_short(gpu), flush=True)
            short += layer.falls_short(gpu)
            layers.append(layer)
        summaries.append(_summary(build, layers))

    print(_heading(_SUMMARY_COLUMNS), *map(_row, summaries), sep="\n")
    sys.exit(f"{short} layers fall short" if short else 0)


if __name__ == "__main__":
    main()
