"""The dot-product instructions: each lane adds to its sum the products of two words' elements.

Each is also written out in plain arithmetic, which serves a machine that lacks it, and lets any
machine test the kernels of any other.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

from tvm import tirx

from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.words import dot
from layoutc.ir import DType

_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_VNNI = "avx512vnni", "avxvnni"


@dataclass(frozen=True)
class DotProduct(ABC):
    """One step in k takes `depth` words of each operand."""

    per_word: ClassVar[int]
    sums: ClassVar[DType] = DType.i32

    machine: Machine
    depth: int = 1

    @abstractmethod
    def accumulate(self, code: Code, sums: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        """All are vectors."""

    @property
    def multiplications(self) -> float:
        """The instructions of one `accumulate` that need a multiplier."""
        return 1

    @property
    def additions(self) -> int:
        """Its other instructions."""
        return 0

    @property
    def temporaries(self) -> int:
        """The registers that it takes for itself."""
        return 0

    def _extension(self, *names: str) -> str | None:
        return next((name for name in names if name in self.machine.extensions), None)

    def _call(self, intrinsic: str, result: str, *operands: Expr) -> Expr:
        return tirx.call_llvm_pure_intrin(self._vector(result), f"llvm.{intrinsic}", *operands)

    def _as(self, element: str, words: Expr) -> Expr:
        return tirx.reinterpret(self._vector(element), words)

    def _vector(self, element: str) -> str:
        bits = int("".join(filter(str.isdigit, element)))
        return f"{element}x{self.machine.lanes * 32 // bits}"

    def _added(self, *terms: Expr) -> Expr:
        """Modulo 2³², which TVM's own sums of int32 do not promise."""
        wide, narrow = (f"int{bits}x{self.machine.lanes}" for bits in (64, 32))
        return reduce(lambda x, y: (x.astype(wide) + y.astype(wide)).astype(narrow), terms)

    def _pmaddwd(self, a: Expr, b: Expr) -> Expr:
        operands = self._as("int16", a), self._as("int16", b)
        return self._call(f"x86.{_PMADDWD[self.machine.lanes]}", "int32", *operands)


@dataclass(frozen=True)
class Int16Dot(DotProduct):
    """Pairs of int16: `vpdpwssd`, or `pmaddwd` and an addition."""

    per_word = 2

    def accumulate(self, code: Code, sums: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        if not self.machine.has_x86_vectors:
            return self._added(sums, *dot(a[0], b[0], DType.i16, DType.i16))
        if not (vnni := self._extension(*_VNNI)):
            return self._added(sums, self._pmaddwd(a[0], b[0]))
        code.extensions.add(vnni)
        operands = self._as("int16", a[0]), self._as("int16", b[0])
        return self._call(
            f"x86.avx512.vpdpwssd.{32 * self.machine.lanes}", "int32", sums, *operands
        )

    @property
    def multiplications(self) -> float:
        return 1 if self.machine.architecture == "x86_64" else 2

    @property
    def additions(self) -> int:
        return int(self.machine.architecture == "x86_64" and not self._extension(*_VNNI))

    @property
    def temporaries(self) -> int:
        return self.additions if self.machine.architecture == "x86_64" else 6


@dataclass(frozen=True)
class Int8Dot(DotProduct):
    """Four bytes by four int8: VNNI's `vpdpbusd` of uint8, or Arm's `sdot` of int8."""

    per_word = 4

    @property
    def data(self) -> DType | None:
        """None if the machine has neither."""
        if self._extension("dotprod"):
            return DType.i8
        return DType.u8 if self._extension(*_VNNI) else None

    def accumulate(self, code: Code, sums: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        assert self.data
        operands = self._as("int8", a[0]), self._as("int8", b[0])
        if self.machine.architecture == "aarch64" and self.machine.lanes == 4:
            code.extensions.add("dotprod")
            return self._call("aarch64.neon.sdot", "int32", sums, *operands)
        if not (self.machine.has_x86_vectors and (vnni := self._extension(*_VNNI))):
            return self._added(sums, *dot(a[0], b[0], self.data, DType.i8))
        code.extensions.add(vnni)
        return self._call(
            f"x86.avx512.vpdpbusd.{32 * self.machine.lanes}", "int32", sums, *operands
        )


@dataclass(frozen=True)
class SaturatingDot(DotProduct):
    """Four uint8 by four int8 through int16: `pmaddubsw`, and a `pmaddwd` by ones to widen.

    It is exact only on weights from which `SplitOutliers` has taken what could overflow.
    """

    per_word = 4

    def accumulate(self, code: Code, sums: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        lanes = self.machine.lanes
        if not (self.machine.has_x86_vectors and lanes in _PMADDUBSW):
            products = [dot(x, y, DType.u8, DType.i8) for x, y in zip(a, b, strict=True)]
            pairs = (sum(own[at] + own[at + 1] for own in products) for at in (0, 2))
            return self._added(sums, *(pair << 16 >> 16 for pair in pairs))
        pairs = (
            self._call(
                f"x86.{_PMADDUBSW[lanes]}", "int16", self._as("int8", x), self._as("int8", y)
            )
            for x, y in zip(a, b, strict=True)
        )
        ones = tirx.Broadcast(tirx.const(1, "int16"), 2 * lanes)
        return self._added(sums, self._pmaddwd(reduce(operator.add, pairs), ones))

    @property
    def multiplications(self) -> float:
        return self.depth + 1

    @property
    def additions(self) -> int:
        return self.depth

    @property
    def temporaries(self) -> int:
        return 2


@dataclass(frozen=True)
class Bfloat16Dot(DotProduct):
    """Pairs of bfloat16, into float32: `vdpbf16ps`."""

    per_word = 2
    sums = DType.f32

    def accumulate(self, code: Code, sums: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        if not (self.machine.has_x86_vectors and self.machine.lanes == 16):
            high, low = ([self._as("float32", x) for x in half] for half in _halves(a[0], b[0]))
            return sums + high[0] * high[1] + low[0] * low[1]
        code.extensions.add("avx512bf16")
        return tirx.call_pure_extern(self._vector("float32"), "lc_dpbf16ps", sums, a[0], b[0])

    @property
    def multiplications(self) -> float:
        """Intel's cores take longer over it than over the two FMAs that it stands for."""
        return 1 if self.machine.add_ports else 2


def _halves(*words: Expr) -> tuple[list[Expr], list[Expr]]:
    return [x >> 16 << 16 for x in words], [x << 16 for x in words]
