"""What reached the sink, and whether that is exactly what was sent."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rig.errors import RigError


class ArrivalError(RigError):
    """A contender lost, repeated or invented a message."""


def check_arrivals(sent: Collection[int], arrived: Collection[int]) -> None:
    """Raises unless each token that was sent has arrived once, and nothing else has."""
    expected = set(sent)
    if not expected:
        raise ArrivalError("nothing was sent")
    if len(expected) != len(sent):
        raise ArrivalError("the tokens that were sent are not unique")
    distinct = set(arrived)
    if len(arrived) == len(expected) and distinct == expected:
        return
    faults = {
        "lost": expected - distinct,
        "duplicated": {token for token, times in Counter(arrived).items() if times > 1},
        "foreign": distinct - expected,
    }
    found = (f"{len(of):,} {fault} (such as {min(of)})" for fault, of in faults.items() if of)
    raise ArrivalError(f"of {len(sent):,} messages: {', '.join(found)}")


@dataclass(frozen=True)
class Arrivals:
    """In the order of arrival. Times are in microseconds since 1970."""

    tokens: Sequence[int]
    built_at: Sequence[int]
    arrived_at: Sequence[int]

    @staticmethod
    def parse(notes: bytes) -> "Arrivals":
        """Reads what Sink.java has written."""
        numbers = array("q", notes)
        return Arrivals(numbers[0::3], numbers[1::3], numbers[2::3])

    def rate(self, start: int) -> float:
        """Messages a second, from `start` to the last arrival."""
        return len(self.tokens) * 1e6 / (self.arrived_at[-1] - start)

    def latency_ms(self, percentile: int) -> float:
        pairs = zip(self.built_at, self.arrived_at, strict=True)
        latencies = sorted(arrived - built for built, arrived in pairs)
        return latencies[math.ceil(len(latencies) * percentile / 100) - 1] / 1000

    def rate_in_fifth(self, index: int) -> float:
        """Messages a second while one fifth of them arrived; the first has index 0."""
        first, last = ((len(self.tokens) - 1) * edge // 5 for edge in (index, index + 1))
        return (last - first) * 1e6 / max(self.arrived_at[last] - self.arrived_at[first], 1)
