"""What the code that all targets share knows of a processor."""

from typing import Protocol, TypeVar


class Hardware(Protocol):
    """A CPU's `Machine`, or a `Gpu`."""

    @property
    def name(self) -> str:
        """As `--target` spells it."""

    @property
    def architecture(self) -> str:
        """Of the CPU that loads the library."""

    @property
    def lanes(self) -> int:
        """The channels in one block of the blocked layout."""

    @property
    def favours_blocks(self) -> bool:
        """Whether the blocked layout is worth offering unasked."""

    @property
    def overlaps_steps(self) -> bool:
        """Whether running independent steps side by side is worth some memory."""


H = TypeVar("H", bound=Hardware)
