"""The ratios that pg_pulsar is held to."""

from dataclasses import dataclass
from statistics import median

from bench.figures import METRICS, Samples


@dataclass(frozen=True)
class Target:
    title: str
    against: str
    metric: str
    contender: str
    rivals: tuple[str, ...]
    bound: float
    """The most that a ratio of times may be, or the least for one of rates."""

    @property
    def is_ceiling(self) -> bool:
        return METRICS[self.metric].is_time

    def ratios(self, samples: Samples) -> list[float]:
        """One for each round, to the rival with the best median; none unless all have run."""
        figures = samples.get(self.metric, {})
        if not {self.contender, *self.rivals} <= figures.keys():
            return []
        best = min if self.is_ceiling else max
        rival = best((figures[name] for name in self.rivals), key=median)
        return [ours / theirs for ours, theirs in zip(figures[self.contender], rival, strict=True)]

    def is_met(self, ratio: float) -> bool:
        return ratio <= self.bound if self.is_ceiling else ratio >= self.bound


_OUTBOXES = "the faster of the poller and Debezium"
_JAVA = "the Java client's transactions"

TARGETS = (
    Target("Latency p50, direct", "the poller", "p50", "direct", ("poller",), 0.8),
    Target("Latency p99, direct", "the poller", "p99", "direct", ("poller",), 0.8),
    Target("Latency p50, defaults", _JAVA, "p50", "default", ("java",), 1),
    Target("Commits, defaults", _JAVA, "commits", "default", ("java",), 6),
    Target("Commits, defaults", _OUTBOXES, "commits", "default", ("poller", "debezium"), 1.25),
    Target("Commits, direct and `by_key`", "no messaging", "commits", "direct", ("none",), 0.8),
    Target("Bulk, `mixed`", "the Java producer", "bulk", "mixed", ("producer",), 1),
    Target("Bulk, `by_key`", "the Java producer", "bulk", "by_key", ("producer",), 0.9),
    Target("Consume", "the Java consumer", "consume", "default", ("consumer",), 2),
)
