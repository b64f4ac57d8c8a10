"""Reading sliding windows in place, without a padded copy."""

from collections.abc import Sequence

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.loops.tiling import Sweep
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import Shape, TensorType
from layoutc.ops import Window


def interiors(windows: Sequence[Window], shape: Shape) -> dict[int, range]:
    return {axis: w.interior(shape[axis]) for axis, w in enumerate(windows) if any(w.pads)}


def load_cost(sweep: Sweep, windows: Sequence[Window], data: TensorType) -> float:
    """The mean cost of loading one tap for a vector of positions."""
    axis, lanes = sweep.vector_axis, sweep.machine.lanes
    if axis is None or windows[axis] == Window():
        return 0.6
    gathered = lanes * costs.SCATTER
    if windows[axis].stride > 1 or data.layout.block(axis) > 1:
        return gathered
    # At the edges each lane is checked and loaded on its own.
    vectors = ceil_div(sweep.type.shape[axis], lanes)
    edges = min(sum(ceil_div(pad, lanes) for pad in windows[axis].pads), vectors)
    return 0.7 + 1.5 * gathered * edges / vectors
