"""Lowering one kernel as a part of another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tvm import tirx

from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import SERIAL, Code, index
from layoutc.codegen.tir.view import View
from layoutc.ir import TensorType


class InlinedRoutine(Routine):
    """Its operands are views of another routine's, and each launch is a loop in that one's code."""

    def __init__(self, outer: Routine, code: Code, inputs: Sequence[View], output: View) -> None:
        super().__init__([], [])
        self.inputs, self.outputs = list(inputs), [output]
        self._outer, self._code = outer, code

    def scratch(self, type: TensorType, *, per_thread: bool = False) -> View:
        return self._outer.scratch(type, per_thread=True)

    @contextmanager
    def launch(self, rounds: int = 1) -> Iterator[Code]:
        inner = Code()
        yield inner
        self._code.emit(tirx.For(inner.task, index(0), index(inner.task_count), SERIAL, inner.body))
