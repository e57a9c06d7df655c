"""Counting how what arrived differs from what was committed."""

from collections import Counter
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Faults:
    lost: int = 0
    duplicated: int = 0
    phantom: int = 0
    reordered: int = 0

    def __add__(self, other):
        return Faults(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __str__(self):
        return ", ".join(f"{name} {count}" for name, count in vars(self).items())


def _overtaken(order, places):
    """The tokens that arrived after one that `order` puts later, on the same partition."""
    earliest = {}
    for token in reversed(order):
        if token in places:
            partition, place = places[token]
            if earliest.get(partition, place) < place:
                yield token
            else:
                earliest[partition] = place


def compare(committed, orders, partitions):
    """Each message is a unique token.

    `partitions` lists what arrived on each, and `orders` the sequences that each must respect.
    """
    committed = set(committed)
    arrivals = Counter(token for partition in partitions for token in partition)
    places = {}
    for number, partition in enumerate(partitions):
        for place, token in enumerate(partition):
            places.setdefault(token, (number, place))
    return Faults(
        lost=len(committed - arrivals.keys()),
        duplicated=sum(count - 1 for token, count in arrivals.items() if token in committed),
        phantom=sum(count for token, count in arrivals.items() if token not in committed),
        reordered=len({token for order in orders for token in _overtaken(order, places)}),
    )
