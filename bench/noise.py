"""Telling a small difference from noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """A median with its 95% confidence interval, which is endless if the samples are too few."""

    median: float
    low: float
    high: float

    def verdict_under(self, bound: float) -> str:
        if self.high < bound:
            return "met"
        return "**not met**" if self.low >= bound else "too noisy to tell"


def estimate(samples: Sequence[float]) -> Estimate:
    """By the sign test, which assumes no distribution and so minds no outliers."""
    ordered, count = [-math.inf, *sorted(samples), math.inf], len(samples)
    rank = 0
    while sum(math.comb(count, below) for below in range(rank + 1)) / 2**count <= _TAIL:
        rank += 1
    return Estimate(statistics.median(samples), ordered[rank], ordered[-1 - rank])
