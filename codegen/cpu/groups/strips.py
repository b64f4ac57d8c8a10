"""Two ops a strip at a time, so that the tensor between them stays in the core's cache.

    for each sample, strip of rows, and block of channels:   a task
        the first op's own kernel, into the thread's scratch space
        the second op's own kernel, out of it

Rows that two strips need are computed twice. Channels can be cut, since the second op keeps them
apart.
"""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.depthwise import CpuDepthwise
from layoutc.codegen.cpu.conv.direct import CpuDirect
from layoutc.codegen.cpu.conv.winograd import CpuFusedWinograd, CpuWinograd
from layoutc.codegen.cpu.fip.products import CpuFip
from layoutc.codegen.cpu.fip.winograd import CpuFipFusedWinograd
from layoutc.codegen.cpu.gemm.base import CpuGemm
from layoutc.codegen.cpu.groups.chains import match_chain, members_of
from layoutc.codegen.cpu.groups.inlining import InlinedRoutine
from layoutc.codegen.cpu.groups.strip_geometry import ROWS, Strip, part_of, strips_of, window_of
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.kernels.pooling import CpuPooling
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div
from layoutc.codegen.tir.view import View
from layoutc.ir import Algorithm, Graph, Layout, Node, Op, TensorType
from layoutc.ir.binding import symbols_in
from layoutc.ops import Chain, Conv, Pool, Window
from layoutc.passes.selection import Candidate, Choices, Match

_MEMBERS: dict[str, type[CpuKernel]] = {
    kernel.name: kernel
    for kernel in (
        CpuDepthwise,
        CpuDirect,
        CpuFip,
        CpuFipFusedWinograd,
        CpuFusedWinograd,
        CpuPooling,
    )
}
_STAGES = "first", "second"
_TASK_OVERHEAD = 150
_SLOWDOWN = 1.05  # of a kernel on a strip, where its loops are short and its streams restart


@dataclass(frozen=True)
class CpuStrips(CpuKernel):
    """A task computes so many `rows` and `channels` of the result, by two other kernels."""

    ops = (Chain,)

    rows: int
    channels: int
    first: CpuKernel
    second: CpuKernel

    @staticmethod
    @abstractmethod
    def takes(first: Node, second: Node) -> bool: ...

    @classmethod
    def match(cls, node: Node, graph: Graph, choices: Choices) -> Iterator[Match]:
        return match_chain(node, cls.takes)

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        first, second = members_of(node)
        if not (cls.takes(first, second) and _can_be_cut(first) and _can_be_cut(second)):
            return False
        return first.output.type.nbytes > machine.l2_bytes

    @classmethod
    def candidates(cls, op: Chain, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        """The members keep the schedules that they would have alone."""
        narrow = replace(options, choices=replace(options.choices, breadth=1))
        firsts, seconds = (list(_candidates(member, narrow)) for member in members_of(node))
        layout = _blocked(options.machine)
        for first, second in itertools.product(firsts, seconds):
            are_joined = first.outputs[0] == second.inputs[0] == layout
            if are_joined and _keeps_samples_apart(first, second) and not second.prepare:
                yield from cls._offers(op, node, options, first, second)

    @classmethod
    def configured(cls, machine: Machine, algorithm: Algorithm) -> Self:
        given: dict[str, Any] = dict(algorithm.parameters)

        def member(stage: str) -> CpuKernel:
            own = [x for x in given if x.startswith(f"{stage}_")]
            parameters = tuple((x.removeprefix(f"{stage}_"), given[x]) for x in own)
            return _configured(machine, Algorithm(given[stage], parameters))

        return cls(machine, given["rows"], given["channels"], *map(member, _STAGES))

    @property
    def algorithm(self) -> Algorithm:
        parameters: list[tuple[str, Any]] = [("rows", self.rows), ("channels", self.channels)]
        for stage, member in zip(_STAGES, (self.first, self.second), strict=True):
            own = ((f"{stage}_{name}", value) for name, value in member.algorithm.parameters)
            parameters += [(stage, member.name), *own]
        return Algorithm(self.name, tuple(parameters))

    def lower(self, op: Chain, routine: Routine) -> None:
        types, (batch, channels, *_) = (
            [x.type for x in routine.inputs],
            routine.outputs[0].type.shape,
        )
        strips, middle = strips_of(op, types, self.rows), op.middle(types)
        tallest = max(len(strip.second.rows) for strip in strips)
        held = middle.with_shape((1, self.channels, tallest, middle.shape[-1]))
        scratch = routine.scratch(held.with_layout(_blocked(self.machine)), per_thread=True)

        grid = batch, len(strips), ceil_div(channels, self.channels)
        with routine.launch() as code, code.tasks(*grid) as (sample, number, block):
            for _, alike in itertools.groupby(enumerate(strips), lambda x: x[1].code):
                numbers, (strip, *_) = zip(*alike, strict=True)
                with code.when(code.index(number) >= numbers[0], code.index(number) <= numbers[-1]):
                    down = (number - numbers[0]) * self.rows
                    for span in code.spans(channels, self.channels, first=block, count=1):
                        self._strip(op, routine, code, scratch, strip, sample, down, span)

    def _strip(
        self,
        op: Chain,
        routine: Routine,
        code: Code,
        scratch: View,
        strip: Strip,
        sample: Expr,
        down: Expr,
        channels: Span,
    ) -> None:
        """One that is like `strip`, and so many rows further `down`."""
        (firsts, seconds), types = op.split(routine.inputs), [x.type for x in routine.inputs]
        first_types, others = op.split(types)
        lower = down * window_of(op.second, [op.middle(types), *others]).stride
        lowest = lower * window_of(op.first, first_types).stride
        cut = {1: channels}

        def images(rows: range, shift: Expr) -> dict[int, Span]:
            return {0: Span(sample, 1), ROWS: Span(rows.start + shift, len(rows))}

        def parts(member: Op, views: Sequence[View], rows: dict[int, Span]) -> list[View]:
            """Of the inputs after the data. Filters lie along the first axis of weights."""
            count = len(member.extras([None, *views])) if isinstance(member, Conv) else len(views)
            extras = range(isinstance(member, Conv), isinstance(member, Conv) + count)
            return [
                part_of(x, rows | cut if at in extras else {0: channels})
                for at, x in enumerate(views)
            ]

        held = {ROWS: Span(0, len(strip.second.rows)), 1: Span(0, channels.size)}
        middle, written = part_of(scratch, held), images(strip.rows, down)
        inputs = [part_of(firsts[0], images(strip.first.rows, lowest))]
        inputs += parts(op.first, firsts[1:], images(strip.second.rows, lower))
        self.first.lower(strip.first.op, InlinedRoutine(routine, code, inputs, middle))

        second, result = strip.second.op, part_of(routine.outputs[0], written | cut)
        if isinstance(second, Conv):
            second = replace(second, groups=channels.size)
        inputs = [middle, *parts(op.second, seconds, written)]
        self.second.lower(second, InlinedRoutine(routine, code, inputs, result))

    @classmethod
    def _offers(
        cls, op: Chain, node: Node, options: CpuLayoutOptions, first: Candidate, second: Candidate
    ) -> Iterator[Candidate]:
        machine, (_, channels, height, _) = options.machine, node.output.shape
        members = [_configured(machine, x.algorithm) for x in (first, second)]
        widths = {channels}
        if isinstance(members[0], CpuDirect):  # which packs nothing
            widths.add(min(members[0].tile_n, channels))
        heights = {ceil_div(height, count) for count in range(1, height + 1)}
        middle = op.middle(node.input_types)
        row_bytes = middle.nbytes / middle.shape[0] / height / channels
        cycles = {
            kernel: kernel._cost(middle, node, first.cost, second.cost)
            for width, rows in itertools.product(sorted(widths), sorted(heights))
            if 0.05 <= rows * width * row_bytes / machine.l2_bytes <= 0.4
            for kernel in [cls(machine, rows, width, *members)]
        }
        for kernel in options.shortlist(cycles, cycles.__getitem__, lambda x: x.channels):
            offer = kernel.offer(
                [*first.inputs, *second.inputs[1:]], second.outputs, cycles[kernel]
            )
            yield replace(offer, op=replace(op, first=first.op or op.first), prepare=first.prepare)

    def _cost(self, middle: TensorType, node: Node, first: float, second: float) -> float:
        """Those of the members alone, less the traffic that they save."""
        op = node.op
        assert isinstance(op, Chain)
        machine, (batch, channels, height, width) = self.machine, node.output.shape
        window = window_of(op.second, [middle, *op.split(node.input_types)[1]])
        strips, rows = ceil_div(height, self.rows), (self.rows - 1) * window.stride + window.reach
        repeats = 1 + (strips - 1) * max(window.reach - window.stride, 0) / middle.shape[ROWS]
        work = first * repeats * _waste(self.first, min(rows, middle.shape[ROWS]), middle.shape[-1])
        work += second * _waste(self.second, self.rows, width)
        saved = costs.traffic(machine, middle.nbytes) - middle.nbytes / machine.l2_rate
        tasks = batch * strips * ceil_div(channels, self.channels)
        work = max(work * _SLOWDOWN - saved, work / 2) - 2 * costs.LAUNCH + tasks * _TASK_OVERHEAD
        return costs.launch(work, tasks)


@dataclass(frozen=True)
class CpuDepthwiseStrips(CpuStrips):
    """A conv and a depthwise one, as an inverted bottleneck starts."""

    name = "depthwise_strips"

    @staticmethod
    def takes(first: Node, second: Node) -> bool:
        is_depthwise = isinstance(second.op, Conv) and second.inputs[1].shape[:2] == (
            second.op.groups,
            1,
        )
        return isinstance(first.op, Conv) and first.op.groups == 1 and is_depthwise


@dataclass(frozen=True)
class CpuPoolStrips(CpuStrips):
    """A conv and a max pool."""

    name = "pool_strips"

    @staticmethod
    def takes(first: Node, second: Node) -> bool:
        if not (isinstance(pool := second.op, Pool) and pool.windows[:2] == (Window(), Window())):
            return False
        return isinstance(first.op, Conv) and first.op.groups == 1 and pool.kind == "max"


def _can_be_cut(node: Node) -> bool:
    """Whether it maps images of fixed sizes to others, and no window sees padding alone."""
    if node.output.type.rank != 4 or symbols_in(node):
        return False
    window = window_of(node.op, node.input_types)
    return max(window.pads) < window.reach


def _keeps_samples_apart(first: Candidate, second: Candidate) -> bool:
    """Or else a strip would use a small part of each cache line."""
    return first.inputs[0].order[0] == second.outputs[0].order[0] == 0


def _candidates(member: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
    for kernel in _MEMBERS.values():
        if isinstance(member.op, kernel.ops) and kernel.may_offer(member, options.machine):
            yield from kernel.candidates(member.op, member, options)


def _configured(machine: Machine, algorithm: Algorithm) -> CpuKernel:
    return _MEMBERS[algorithm.name].configured(machine, algorithm)


def _blocked(machine: Machine) -> Layout:
    return Layout((0, 1, 2, 3), ((1, machine.lanes),))


def _waste(kernel: CpuKernel, rows: int, width: int) -> float:
    """How much more a strip takes than its share, for the tiles that it leaves part empty."""
    if not isinstance(kernel, CpuGemm):
        return 1
    tile = kernel.tile if isinstance(kernel, CpuWinograd) else 1
    m = ceil_div(rows, tile) * ceil_div(width, tile)
    return ceil_div(rows, tile) * tile / rows * (1 + 0.3 * (-m % kernel.tile_m) / m)
