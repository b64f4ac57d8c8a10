"""Keeping float16's gradients between its subnormals and its overflow."""

from dataclasses import dataclass

_GROWTH_INTERVAL = 2000


@dataclass
class LossScale:
    """A power of two that the loss is multiplied by, and the gradients then divided by.

    It is halved by a step that overflows, and doubled by many in a row that do not.
    """

    factor: float = 2.0**16
    good_steps: int = 0

    def note(self, has_overflowed: bool) -> None:
        if has_overflowed:
            self.factor, self.good_steps = self.factor / 2, 0
        elif self.good_steps + 1 == _GROWTH_INTERVAL:
            self.factor, self.good_steps = min(self.factor * 2, 2.0**32), 0
        else:
            self.good_steps += 1

    @property
    def is_hopeless(self) -> bool:
        """Whether the gradients are not finite for some other reason than their scale."""
        return self.factor < 2.0**-16
