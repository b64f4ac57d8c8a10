"""What a GEMM multiplies, and with which instruction."""

from dataclasses import dataclass
from enum import Enum, auto

from layoutc.codegen.cuda.gpu import VECTOR_BYTES, Gpu, Precision
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import DType, TensorType
from layoutc.ops import Contraction
from layoutc.ops.contraction import ProductDTypes


@dataclass(frozen=True)
class MathInstruction:
    """FMAs on CUDA cores, or `mma.sync` on tensor cores, which take float32 operands as TF32."""

    dtypes: ProductDTypes
    tensor_cores: bool

    @classmethod
    def of(cls, op: Contraction, data: TensorType, gpu: Gpu) -> "MathInstruction":
        """In a float16 library, a layer that float16 cannot hold falls back on TF32."""
        dtypes = op.dtypes(data)
        return cls(dtypes, tensor_cores=dtypes.operand is DType.f16 or gpu.precision != "fp32")

    @property
    def is_supported(self) -> bool:
        return self.dtypes.accumulator is DType.f32

    @property
    def name(self) -> Precision:
        if not self.tensor_cores:
            return "fp32"
        return "fp16" if self.dtypes.operand is DType.f16 else "tf32"

    @property
    def vector(self) -> int:
        """The operands in one 128-bit access."""
        return VECTOR_BYTES // self.dtypes.operand.numpy.itemsize


class Access(Enum):
    """How an operand's tile is read: in 128-bit vectors, or by threads that take one element each.

    Neighbouring threads then go along k, or along the rows, whichever lies side by side.
    """

    VECTORS = auto()
    ALONG_K = auto()
    ALONG_ROWS = auto()

    @classmethod
    def of(cls, type: TensorType, axis: int, run: int, instruction: MathInstruction) -> "Access":
        """For a tensor in which k follows an axis, in runs that start at multiples of `run`."""
        modes = Strides.of(type).axes[axis]
        if not modes or modes[-1].stride != 1:
            return cls.ALONG_ROWS
        block = type.layout.block(axis)
        contiguous = type.shape[axis] if block == 1 else block
        is_whole = run % instruction.vector == 0 and contiguous % instruction.vector == 0
        is_ready = type.dtype is instruction.dtypes.operand
        return cls.VECTORS if is_whole and is_ready else cls.ALONG_K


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
