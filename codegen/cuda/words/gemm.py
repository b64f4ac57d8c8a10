"""Integer and binary convs and dense layers, by the multistage GEMM over 32-bit words.

A word of four bytes or of sixteen signs lies in a fragment as one TF32 number does, so the pipeline
is the same, and only the instruction differs. A first launch copies the data into words, unless it
lies so already and is padded with zeros.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar

from tvm import tirx

from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.common.words.problem import WordProblem
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.base import CudaGemm
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, GemmOutput, epilogue_bytes
from layoutc.codegen.cuda.gemm.main_loop import write_gemm
from layoutc.codegen.cuda.gemm.operand import GemmOperand, tap_and_channel
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem, MathInstruction, Packing
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import load, vector_along
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index, unflatten
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Arg, DType, Formula, Node, TensorType
from layoutc.ops import IntegerContraction, IntegerConv, IntegerMatMul
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaWordGemm(CudaGemm):
    """A subclass says what a word holds."""

    ops = (IntegerConv, IntegerMatMul)
    packing: ClassVar[Packing]
    per_word: ClassVar[int]
    dtypes: ClassVar[tuple[DType, DType]]  # of the data and the weights
    weight_storage: ClassVar[str] = ""

    @classmethod
    def may_offer(cls, node: Node, gpu: Gpu) -> bool:
        assert isinstance(node.op, IntegerContraction)
        has_dtypes = tuple(type.dtype for type in node.input_types[:2]) == cls.dtypes
        is_whole = WordProblem.of(node.op, node, cls.per_word).has_whole_words
        return has_dtypes and is_whole and node.inputs[1].constant is not None

    @classmethod
    def candidates(
        cls, op: IntegerContraction, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        gpu, words = options.machine, WordProblem.of(op, node, cls.per_word)
        problem, data, result = cls._problem(words, gpu), words.data, words.result
        views = dict.fromkeys([data.layout, *unblocked_views(options, data)])
        sources = options.types(data) if words.windows else list(map(data.with_layout, views))
        memory = costs.cold(gpu, 4 * words.groups * words.n * words.k)
        memory += costs.traffic(gpu, data.nbytes + epilogue_bytes(node))
        for kernel in cls.shortlist(options, problem):
            for source in sources:
                cost = kernel.gemm_cost(problem, memory) + cls._packing_cost(words, source, gpu)
                for type in options.types(result) if words.windows else [result]:
                    # Only along the channels are results stored in vectors.
                    has_vectors = Strides.of(type).is_contiguous(words.channel_axis)
                    storing = costs.traffic(gpu, 0 if has_vectors else 4 * type.size)
                    extras, results = epilogue_layouts(node, type.layout)
                    layouts = [source.layout, words.panels(1, cls.weight_storage), *extras]
                    yield kernel.offer(layouts, results, cost + storing)

    def lower(self, op: IntegerContraction, routine: Routine) -> None:
        words = WordProblem.of(op, routine, self.per_word)
        problem, (data, weights, *_) = self._problem(words, self.machine), routine.inputs
        windows, axis = words.windows, words.channel_axis
        if in_place := self._reads_in_place(words, data.type):
            checked = [at for at, pads in enumerate(words.pads) if pads != (0, 0)]
        else:
            data, checked = self._packed(words, routine), []
            windows = tuple(replace(window, pads=(0, 0)) for window in windows)
        filters, rows = words.filters(weights), [words.result.shape[x] for x in words.row_axes]

        def operands(group: Expr) -> tuple[GemmOperand, GemmOperand]:
            def im2col(m: Expr, k: Expr) -> Index:
                tap, word = tap_and_channel(k, words.taps, words.words)
                place, word = unflatten(m, rows), group * words.words + word
                if not windows:
                    return *place, word
                return place[0], word, *tap_index(windows, place[1:], tap)

            def filter(n: Expr, k: Expr) -> Index:
                tap, word = tap_and_channel(k, words.taps, words.words)
                return group * words.n + n, *tap, word

            access, k = problem.a_access, problem.k
            a = GemmOperand(data, words.m, k, access, im2col, checked, words.taps)
            b = GemmOperand(filters, words.n, k, access, filter, word_axis=len(words.k_axes))
            return replace(a, word_axis=axis) if in_place else a, b

        sums, *extras = self.sums(words), *map(Arg, range(1, len(routine.inputs) - 1))
        op = replace(op, epilogue=op.epilogue.substitute([sums, *extras]))
        output = GemmOutput(
            CudaEpilogue(op, routine, groups=words.result_axes),
            lambda group, m, n: (m, group * words.n + n),
            is_row_major=Strides.of(words.result).is_contiguous(axis),
        )
        write_gemm(self, routine, problem, operands, output)

    def sums(self, words: WordProblem) -> Formula:
        """The op's, of the instruction's."""
        return Arg(0)

    def code_of(self, element: Expr) -> Expr:
        """The bits that stand for an int32 in a word."""
        return element

    def _packed(self, words: WordProblem, routine: Routine) -> View:
        data, axis, padded = routine.inputs[0], words.channel_axis, words.packed(DType.i32)
        count, bits = words.groups * words.words, 32 // self.per_word
        copy = routine.scratch(replace(padded, shape=replace_at(padded.shape, axis, count)))
        checked = [at for at, pads in enumerate(words.pads) if pads != (0, 0)]
        extents = [copy.type.shape[at] for at in copy.type.layout.order]
        with launch(routine) as code, code.items(extents) as (*place, word):
            index = [*place[:axis], word, *place[axis:]]
            first = [at - before for at, (before, _) in zip(index, words.pads, strict=True)]
            vector = vector_along(
                replace_at(first, axis, word * self.per_word), axis, self.per_word
            )
            seen = load(code, data, vector, constant(words.padding, data.type.dtype), checked)
            fields = (self.code_of(x.astype("int32")).astype("uint32") for x in seen)
            shifted = (x << bits * at for at, x in enumerate(fields))
            copy.store(code, index, tirx.reinterpret("int32", reduce(operator.or_, shifted)))
        return copy

    @classmethod
    def _problem(cls, words: WordProblem, gpu: Gpu) -> GemmProblem:
        widths = {4: Access.VECTORS, 2: Access.HALF_VECTORS, 1: Access.ALONG_K}
        access = next(own for width, own in widths.items() if words.words % width == 0)
        instruction = MathInstruction.of_words(cls.packing, gpu)
        return GemmProblem(words.groups, words.m, words.n, words.k, instruction, access, access)

    @classmethod
    def _reads_in_place(cls, words: WordProblem, data: TensorType) -> bool:
        is_in_words = cls.packing == "int8" and words.has_words(data, words.packed(DType.u8))
        return is_in_words and (words.padding == 0 or set(words.pads) == {(0, 0)})

    @classmethod
    def _packing_cost(cls, words: WordProblem, data: TensorType, gpu: Gpu) -> float:
        if cls._reads_in_place(words, data):
            return 0
        is_coalesced = Strides.of(data).is_contiguous(words.channel_axis) or words.channels <= 8
        reading = data.nbytes * (1 if is_coalesced else costs.SCATTER)
        return costs.streaming(gpu, reading + 4 * data.size // cls.per_word)


@dataclass(frozen=True)
class CudaInt8(CudaWordGemm):
    """uint8 by int8: on tensor cores, or by `dp4a` on Turing."""

    name = "int8"
    packing, per_word, dtypes = "int8", 4, (DType.u8, DType.i8)


@dataclass(frozen=True)
class CudaInt16(CudaWordGemm):
    """For weights that need nine bits once their zero point is gone. It runs on CUDA cores."""

    name = "int16"
    packing, per_word, dtypes = "int16", 2, (DType.u8, DType.i16)


@dataclass(frozen=True)
class CudaBinary(CudaWordGemm):
    """+1 is the bits 01, -1 is 10 and 0 is 00. Each product is then 1 less the bits that differ."""

    name = "binary"
    packing, per_word, dtypes = "binary", 16, (DType.i8, DType.i8)
    weight_storage = "ternary"

    @classmethod
    def may_offer(cls, node: Node, gpu: Gpu) -> bool:
        assert isinstance(node.op, IntegerContraction)
        return node.op.binary and super().may_offer(node, gpu)

    def sums(self, words: WordProblem) -> Formula:
        return words.k // words.words * words.channels - Arg(0)

    def code_of(self, element: Expr) -> Expr:
        return (element & 3) ^ (element >> 1 & 1)
