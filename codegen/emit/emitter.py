"""What building a library asks of a target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import ClassVar, Generic

from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.kernel.hardware import H
from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.weights import WeightOffset

Symbols = Mapping[Launch, str]


class Emitter(ABC, Generic[H]):
    """Turns launches into machine code, and a program into C for the target's runtime."""

    runtime: ClassVar[str]  # the folder of `runtime/c` that its libraries are linked with

    def __init__(self, machine: H) -> None:
        self.machine = machine

    @abstractmethod
    def symbols(self, launches: Iterable[Launch]) -> Symbols:
        """The name of each launch's function. Launches that get the same code share one."""

    @abstractmethod
    def kernel_jobs(self, symbols: Symbols, folder: Path) -> list[Callable[[], None]]:
        """Independent jobs that leave the launches' code in the folder."""

    @abstractmethod
    def program_source(
        self, bundle: Bundle, symbols: Symbols, weight: WeightOffset, sizes: SizeTable
    ) -> str:
        """The C that defines `lc_model` for its runtime."""

    def preference(self) -> str:
        """A C condition, under which a library with several variants takes this one."""
        return "1"
