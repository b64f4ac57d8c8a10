"""What a GEMM multiplies, and with which instruction."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from layoutc.codegen.cuda.gpu import VECTOR_BYTES, Gpu, Precision
from layoutc.codegen.tir.builder import ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import DType, TensorType
from layoutc.ops import Contraction
from layoutc.ops.contraction import ProductDTypes

Packing = Literal["int8", "int16", "binary"]
_TENSOR_CORE_NAMES: dict[DType, Precision] = {DType.f16: "fp16", DType.bf16: "bf16"}


@dataclass(frozen=True)
class MathInstruction:
    """FMAs on CUDA cores, or `mma.sync` on tensor cores, which take float32 operands as TF32.

    Turing has no `cp.async`, and its `mma.sync` takes half as much of k.
    """

    dtypes: ProductDTypes
    tensor_cores: bool
    is_turing: bool = False
    packing: Packing | None = None  # if the operands are words, what each holds

    @classmethod
    def of(cls, op: Contraction, data: TensorType, gpu: Gpu) -> "MathInstruction":
        """In a library of halves, a layer that they cannot hold uses TF32 if the GPU has it."""
        dtypes, may_round = op.dtypes(data), gpu.precision != "fp32" and gpu.has_tf32
        return cls(dtypes, dtypes.operand.is_half or may_round, is_turing=not gpu.has_cp_async)

    @classmethod
    def of_words(cls, packing: Packing, gpu: Gpu) -> "MathInstruction":
        """Tensor cores multiply bytes from Ampere on, and bits only until Hopper."""
        is_native = packing == "int8" or (packing == "binary" and not gpu.has_wgmma)
        dtypes = ProductDTypes(DType.i32, DType.i32)
        return cls(dtypes, is_native and gpu.has_tf32, not gpu.has_cp_async, packing)

    @property
    def is_supported(self) -> bool:
        is_missing = self.is_turing and self.dtypes.operand is DType.bf16
        return self.dtypes.accumulator is DType.f32 and not is_missing

    @property
    def name(self) -> Precision:
        """Words are multiplied as fast as the floats of their size."""
        return _TENSOR_CORE_NAMES.get(self.dtypes.operand, "tf32") if self.tensor_cores else "fp32"

    @property
    def itemsize(self) -> int:
        return self.dtypes.operand.numpy.itemsize

    @property
    def vector(self) -> int:
        """The operands in one 128-bit access."""
        return VECTOR_BYTES // self.itemsize


class Access(Enum):
    """How a thread reads an operand: a vector at a time, half of one, or an element.

    Neighbouring threads go along k, or along the rows, whichever lies side by side. The tile in
    shared memory lies the same way.
    """

    VECTORS = auto()
    HALF_VECTORS = auto()
    CONVERTED_VECTORS = auto()  # of float32, each of which becomes half a vector of halves
    ALONG_K = auto()
    ROW_VECTORS = auto()
    ALONG_ROWS = auto()

    @classmethod
    def of(cls, type: TensorType, axis: int, run: int, instruction: MathInstruction) -> "Access":
        """For a tensor in which k follows an axis, in runs that start at multiples of `run`."""
        modes = Strides.of(type).axes[axis]
        if not modes or modes[-1].stride != 1:
            return cls.ALONG_ROWS
        block = type.layout.block(axis)
        contiguous = type.shape[axis] if block == 1 else block
        is_ready = type.dtype is instruction.dtypes.operand
        for access in (cls.VECTORS, cls.HALF_VECTORS) if is_ready else (cls.CONVERTED_VECTORS,):
            if run % access.width(instruction) == 0 == contiguous % access.width(instruction):
                return access
        return cls.ALONG_K

    @classmethod
    def along_rows(
        cls, type: TensorType, axes: Sequence[int], run: int, instruction: MathInstruction
    ) -> "Access":
        """The same for the rows, which follow some axes, if k is not innermost."""
        (modes,), vector = Strides.of(type).merged([axes]).axes, instruction.vector
        if not modes or modes[-1].stride != 1:
            return cls.ALONG_ROWS
        is_whole = run % vector == 0 and modes[-1].extent % vector == 0
        is_ready = type.dtype is instruction.dtypes.operand
        return cls.ROW_VECTORS if is_whole and is_ready else cls.ALONG_ROWS

    @property
    def is_transposed(self) -> bool:
        return self in (Access.ROW_VECTORS, Access.ALONG_ROWS)

    def width(self, instruction: MathInstruction) -> int:
        """The elements of one access."""
        if self in (Access.ALONG_K, Access.ALONG_ROWS):
            return 1
        return instruction.vector // (1 if self in (Access.VECTORS, Access.ROW_VECTORS) else 2)


@dataclass(frozen=True)
class GemmProblem:
    """A `batch` of products C[m, n] = A[m, k] × B[n, k]ᵀ, and how each operand can be read."""

    batch: int
    m: int
    n: int
    k: int
    instruction: MathInstruction
    a_access: Access = Access.VECTORS
    b_access: Access = Access.VECTORS
    is_b_rounded: bool = False  # to TF32 already
    has_statistics: bool = False  # of C's columns, which are gathered tile by tile


def filled_up(type: TensorType, axis: int, count: int) -> int:
    """So many along an axis, and the rest of the last block. A constant has zeros there."""
    block = type.layout.block(axis)
    return ceil_div(count, block) * block
