"""The cost of reading sliding windows in place, without a padded copy."""

from collections.abc import Sequence

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.loops.tiling import Tiling
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import TensorType
from layoutc.ops import Window


def load_cost(tiling: Tiling, windows: Sequence[Window], data: TensorType) -> float:
    """The mean cost of loading one tap for a vector of positions."""
    axis, lanes = tiling.vector_axis, tiling.machine.lanes
    if axis is None or windows[axis] == Window():
        return 0.6
    gathered = lanes * costs.SCATTER
    if windows[axis].stride > 1 or data.layout.block(axis) > 1:
        return gathered
    # At the edges each lane is checked and loaded on its own.
    vectors = ceil_div(tiling.type.shape[axis], lanes)
    edges = min(sum(ceil_div(pad, lanes) for pad in windows[axis].pads), vectors)
    return 0.7 + 1.5 * gathered * edges / vectors
