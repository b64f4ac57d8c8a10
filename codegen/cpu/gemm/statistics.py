"""The mean and variance of each channel, gathered as a convolution stores its result.

Each task adds into a slot of its own and a last launch adds the slots in order, so the result
does not depend on the threads. Sums are float64: the variance is a difference of two numbers
that are 10,000 times as large when the mean is 100 deviations.
"""

from collections.abc import Sequence

from layoutc.codegen.cpu.loops.register_tile import Tile, reduce_tile
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span
from layoutc.codegen.tir.formulas import constant, mean_and_variance
from layoutc.ir import DType, TensorType

_SUM, _SQUARES = 0, 1


class Statistics:
    def __init__(self, routine: Routine, slots: int, lanes: int) -> None:
        self._routine, self._slots, self._lanes = routine, slots, lanes
        self._channels = routine.outputs[0].type.shape[1]
        self._sums = routine.scratch(TensorType.plain(DType.f64, (slots, 2, self._channels)))

    def clear(self, code: Code, slot: Expr, first_channel: Expr, count: int) -> None:
        with code.loops([2, count]) as (power, channel):
            self._sums.store(code, (slot, power, first_channel + channel), constant(0, DType.f64))

    def add(self, code: Code, slot: Expr, channel: Expr, value: Expr) -> None:
        wide = value.astype("float64")
        for power, term in ((_SUM, wide), (_SQUARES, wide * wide)):
            self._sums.store(code, (slot, power, channel), self._sums[slot, power, channel] + term)

    def finish(self) -> None:
        result, *moments = self._routine.outputs
        with self._routine.launch() as code, code.tasks(1):
            for span in code.spans(self._channels, self._lanes):
                sums = self._add_slots(code, span)
                for lane in code.vectors(span.size, self._lanes):
                    count = result.type.size // self._channels
                    values = mean_and_variance(sums(_SUM, lane), sums(_SQUARES, lane), count)
                    for view, value in zip(moments, values, strict=True):
                        index = [span.start + lane] * view.type.rank  # other axes have size 1
                        view.store(code, index, value.astype(view.type.dtype.value))

    def _add_slots(self, code: Code, channels: Span) -> Tile:
        def term(power: Expr, lane: Expr, slot: Sequence[Expr]) -> Expr:
            return self._sums[*slot, power, channels.start + lane]

        return reduce_tile(code, (2, channels.size), self._lanes, [self._slots], term)
