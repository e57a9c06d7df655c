"""The ratios that pg_pulsar is held to."""

from dataclasses import dataclass

from bench.figures import METRICS, Results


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

    def ratio(self, results: Results) -> float | None:
        """To the best of the rivals; None unless all have run."""
        figures = results.get(self.metric, {})
        if not {self.contender, *self.rivals} <= figures.keys():
            return None
        best = min if self.is_ceiling else max
        return figures[self.contender] / best(figures[rival] for rival in self.rivals)

    def is_met(self, ratio: float) -> bool:
        return ratio <= self.bound if self.is_ceiling else ratio >= self.bound


_MIXED_COMMITS = "Commits, `batching 'mixed'`"
_OUTBOXES = "the faster of the poller and Debezium"
_JAVA = "the Java client's transactions"

TARGETS = (
    Target(_MIXED_COMMITS, _OUTBOXES, "commits", "mixed", ("poller", "debezium"), 1.2),
    Target(_MIXED_COMMITS, "no messaging", "commits", "mixed", ("none",), 0.7),
    Target("Commits, defaults", _JAVA, "commits", "default", ("java",), 6),
    Target("Latency p50, defaults", _JAVA, "p50", "default", ("java",), 1.25),
    Target("Bulk, `batching 'mixed'`", "the Java producer", "bulk", "mixed", ("producer",), 1.25),
    Target("Bulk, `batching 'by_key'`", "the Java producer", "bulk", "by_key", ("producer",), 0.9),
    Target("Consume", "the Java consumer", "consume", "default", ("consumer",), 1.25),
)
