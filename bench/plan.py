"""How much a run does."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    contenders: Sequence[str]
    rounds: int
    warmup: int
    scale: float

    def scaled(self, size: float) -> int:
        """A number of messages or of seconds."""
        return max(round(size * self.scale), 1)
