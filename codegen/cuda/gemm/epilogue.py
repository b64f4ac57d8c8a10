"""What happens to sums of products on their way to memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from layoutc.codegen.common.combiners import SUM
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.kernels.reduction import combine_parts
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.cuda.loops.vectors import Pack, Totals, load, store
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.formulas import converted, lower_formula, mean_and_variance
from layoutc.ir import DType, Node, TensorType
from layoutc.ops import Contraction


class Epilogue:
    """Applies an op's epilogue, stores the result, and gathers its statistics if it has any.

    `groups` merges the result's axes into those that the kernel counts in. Statistics are summed
    in float64 into `slots`, each by one thread, and a last launch adds the slots in a fixed order.
    """

    def __init__(
        self,
        op: Contraction,
        routine: Routine,
        slots: int = 0,
        groups: Sequence[Sequence[int]] | None = None,
    ) -> None:
        self._routine, self._formula = routine, op.epilogue
        result, *self._moments = routine.outputs
        groups = groups or [[axis] for axis in range(result.type.rank)]
        self.result, *self._extras = (
            view.stretched(result.type.shape).merged(groups)
            for view in (result, *routine.inputs[2:])
        )
        self.has_statistics = bool(self._moments)
        self._totals: Totals | None = None
        if self.has_statistics:
            shape = slots, 2, result.type.shape[1]
            self._slots = routine.scratch(TensorType.plain(DType.f64, shape))

    def store(self, code: Block, pack: Pack, sums: Sequence[Expr]) -> list[Expr]:
        """Within `tallying`, the results are also counted."""
        lanes = zip(sums, *(load(code, extra, pack) for extra in self._extras), strict=True)
        values = [lower_formula(code, self._formula, arguments) for arguments in lanes]
        store(code, self.result, pack, values)
        self.count(code, values)
        return values

    @contextmanager
    def tallying(self, code: Block, slot: Expr, channels: Sequence[Expr]) -> Iterator[None]:
        if not self.has_statistics:
            yield
            return
        self._totals = totals = Totals(code, DType.f64, 2 * len(channels))
        yield
        self._totals = None
        places = [(slot, power, channel) for power in (0, 1) for channel in channels]
        for place, total in zip(places, totals.values, strict=True):
            self._slots.store(code, place, total)

    def count(self, code: Block, values: Sequence[Expr]) -> None:
        if self._totals:
            wide = list(map(code.let, converted(values, DType.f64)))
            self._totals.add([*wide, *(value * value for value in wide)])

    def finish(self) -> None:
        type = self.result.type

        def write(code: Block, channel: Expr, totals: Sequence[Expr]) -> None:
            values = mean_and_variance(totals[0], totals[1], type.size // type.shape[1])
            for view, value in zip(self._moments, converted(values, type.dtype), strict=True):
                view.store(code, [channel] * type.rank, value)  # its other axes have size 1

        if self.has_statistics:
            combine_parts(self._routine, self._slots, SUM, write)


def epilogue_bytes(node: Node) -> int:
    return sum(type.nbytes for type in (*node.input_types[2:], node.types[0]))


def statistics_cost(gpu: Gpu, node: Node) -> float:
    return costs.streaming(gpu, 0, serial_loads=2) if node.types[1:] else 0
