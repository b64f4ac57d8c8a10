"""What a node lowers to: launches that run in order, and their scratch space."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Protocol

from tvm import ir, tirx

from layoutc.codegen.tir.builder import Code, Expr, Stmt
from layoutc.codegen.tir.sizes import size_of
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType


class Role(Enum):
    """What a launch's argument is to its node."""

    INPUT = auto()
    OUTPUT = auto()
    SHARED_SCRATCH = auto()
    THREAD_SCRATCH = auto()
    COUNTERS = auto()
    FAULT = auto()
    SCALAR = auto()


class Descriptor(Protocol):
    """What the runtime makes of an operand's address, and passes in its place."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """All its numbers that may depend on the run."""


@dataclass(frozen=True)
class Argument:
    """One parameter of a launch: a pointer to so many bytes, or a scalar of that size."""

    role: Role
    position: int  # among the operands of its role
    nbytes: int
    descriptor: Descriptor | None = None

    @property
    def is_written(self) -> bool:
        return self.role not in (Role.INPUT, Role.SCALAR)


@dataclass(frozen=True, eq=False)
class Launch:
    """A function of the arguments. On a CPU it takes a task's number; on a GPU a task is a block.

    The tasks fall into equal `rounds`, which run in order. Those of a round are independent.
    Both counts may be run-time sizes.
    """

    function: Any
    arguments: tuple[Argument, ...]
    tasks: int
    rounds: int = 1
    extensions: tuple[str, ...] = field(default=(), kw_only=True)


class Routine:
    """A kernel writes its launches into one of these. With none, its result is a mere view."""

    def __init__(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> None:
        self.launches: list[Launch] = []
        # For inputs that could lie within the result: the offset, and the launch that is then idle.
        self.parts: dict[int, tuple[int, Launch]] = {}
        self.may_overwrite = False  # whether the result may lie where the first input does
        self.scalars: dict[Argument, int] = {}  # what is passed for each
        self._variables: dict[Argument, Expr] = {}
        self._views: dict[Argument, View] = {}
        self.inputs = [self._declare(Role.INPUT, type) for type in inputs]
        self.outputs = [self._declare(Role.OUTPUT, type) for type in outputs]

    @property
    def types(self) -> list[TensorType]:
        """Of all its tensors, scratch space included."""
        return [view.type for view in self._views.values()]

    def operands(self, role: Role) -> list[Argument]:
        return [argument for argument in self._views if argument.role is role]

    def scratch(self, type: TensorType, *, per_thread: bool = False) -> View:
        """Workspace that lasts from launch to launch, or on a CPU one for each thread."""
        return self._declare(Role.THREAD_SCRATCH if per_thread else Role.SHARED_SCRATCH, type)

    def counters(self, count: int) -> View:
        """On a GPU, int32s of this node's own. A launch finds zeros, and must leave zeros."""
        return self._declare(Role.COUNTERS, TensorType.plain(DType.i32, (count,)))

    def described(self, operand: View, descriptor: Descriptor, parameter: Expr) -> Expr:
        """The parameter that holds a descriptor. A launch that uses it thereby uses the operand."""
        (argument,) = (key for key, view in self._views.items() if view.buffer is operand.buffer)
        return self._variables.setdefault(replace(argument, descriptor=descriptor), parameter)

    def scalar(self, value: int) -> Expr:
        """An int64 that is passed at launch. Nodes that differ only in it share their code."""
        return self._pass(value, tirx.Var(f"scalar{len(self.scalars)}", "int64"))

    def fault(self) -> View:
        """A flag that fails the run with "bad index" if a kernel sets it."""
        return self._declare(Role.FAULT, TensorType.plain(DType.i32, ()))

    @contextmanager
    def launch(self, rounds: int = 1) -> Iterator[Code]:
        """Write one launch for a CPU."""
        code = Code()
        yield code
        function, arguments = self.function(code.body, code.task)
        used = tuple(sorted(code.extensions))
        self.launches.append(Launch(function, arguments, code.task_count, rounds, extensions=used))

    def function(self, body: Stmt, *scalars: Expr) -> tuple[Any, tuple[Argument, ...]]:
        """The function of the arguments that a body uses, and then of the given `scalars`."""
        used = dict.fromkeys(tirx.analysis.undefined_vars(body, list(scalars)))
        for variable in used:
            size = size_of(variable)
            if size is not None and variable not in set(self._variables.values()):
                self._pass(size, variable)
        every = {key: view.buffer for key, view in self._views.items()} | self._variables
        parameters = {key: parameter for key, parameter in every.items() if parameter in used}
        return tirx.PrimFunc([*parameters.values(), *scalars], body), tuple(parameters)

    def _pass(self, value: int, variable: Expr) -> Expr:
        argument = Argument(Role.SCALAR, len(self.scalars), nbytes=8)
        self.scalars[argument], self._variables[argument] = value, variable
        return variable

    def _declare(self, role: Role, type: TensorType) -> View:
        argument = Argument(role, len(self.operands(role)), type.nbytes)
        self._views[argument] = View.declare(f"{role.name.lower()}{argument.position}", type)
        return self._views[argument]


def taking_pointers(function: Any) -> Any:
    """The function with plain pointers in place of its buffers, which come before the rest."""
    buffers = [x for x in function.params if not isinstance(x.ty, ir.PrimType | ir.PointerType)]
    rest = list(function.params)[len(buffers) :]
    pointers = [tirx.Var(b.name, tirx.buffer_data_pointer_type(b)) for b in buffers]
    views = [tirx.DeclBuffer(b, data=pointer) for b, pointer in zip(buffers, pointers, strict=True)]
    body = tirx.stmt_seq(*views, function.body)
    return tirx.PrimFunc([*pointers, *rest], body, function.ret_type, function.attrs)
