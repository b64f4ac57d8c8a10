"""What a node lowers to: launches that run in order, and their scratch space."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from tvm import tirx

from layoutc.codegen.code import Code
from layoutc.codegen.view import View
from layoutc.ir import DType, TensorType


class Role(Enum):
    INPUT = auto()
    OUTPUT = auto()
    SHARED_SCRATCH = auto()
    THREAD_SCRATCH = auto()
    FAULT = auto()


@dataclass(frozen=True)
class Operand:
    role: Role
    position: int  # among the operands of its role
    nbytes: int


@dataclass(frozen=True, eq=False)
class Launch:
    """`function(*operands, begin, end)` does a range of tasks.

    They fall into equal `rounds`, which run in order. Within a round they are independent.
    """

    function: Any
    operands: tuple[Operand, ...]
    tasks: int
    rounds: int


class Routine:
    """A kernel writes its launches into one of these. With none, its result is a mere view."""

    def __init__(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> None:
        self.launches: list[Launch] = []
        self._views: dict[Operand, View] = {}
        self.inputs = [self._declare(Role.INPUT, type) for type in inputs]
        self.outputs = [self._declare(Role.OUTPUT, type) for type in outputs]

    def operands(self, role: Role) -> list[Operand]:
        return [operand for operand in self._views if operand.role is role]

    def scratch(self, type: TensorType, *, per_thread: bool = False) -> View:
        return self._declare(Role.THREAD_SCRATCH if per_thread else Role.SHARED_SCRATCH, type)

    def fault(self) -> View:
        """A flag that fails the run with "bad index" if a kernel sets it."""
        return self._declare(Role.FAULT, TensorType.plain(DType.i32, ()))

    @contextmanager
    def launch(self, rounds: int = 1) -> Iterator[Code]:
        code = Code()
        yield code
        body = code.body
        used = set(tirx.analysis.undefined_vars(body, [code.begin, code.end]))
        buffers = {key: view.buffer for key, view in self._views.items() if view.buffer in used}
        function = tirx.PrimFunc([*buffers.values(), code.begin, code.end], body)
        self.launches.append(Launch(function, tuple(buffers), code.task_count, rounds))

    def _declare(self, role: Role, type: TensorType) -> View:
        operand = Operand(role, len(self.operands(role)), type.nbytes)
        self._views[operand] = View.declare(f"{role.name.lower()}{operand.position}", type)
        return self._views[operand]
