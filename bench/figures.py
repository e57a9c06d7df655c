"""What a round measures, and how that is shown."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str
    is_time: bool = False

    def format(self, value: float) -> str:
        return f"{value:,.1f}" if self.is_time else f"{value:,.0f}"


METRICS = {
    "commits": Metric("Commits", "commits/s"),
    "p50": Metric("Latency p50", "ms", is_time=True),
    "p99": Metric("Latency p99", "ms", is_time=True),
    "bulk": Metric("Bulk", "msg/s"),
    "consume": Metric("Consume", "msg/s"),
}

Results = dict[str, dict[str, float]]
"""By metric, and then by contender."""

Samples = dict[str, dict[str, list[float]]]
"""The same, with a figure for each round."""


def medians(samples: Samples) -> Results:
    return {
        metric: {contender: statistics.median(figures) for contender, figures in of.items()}
        for metric, of in samples.items()
    }


def describe_cpu(cpu: Mapping[str, float]) -> str:
    return "CPU s: " + ", ".join(f"{party} {seconds:.2f}" for party, seconds in cpu.items())


@dataclass(frozen=True)
class Round:
    figures: Mapping[str, float]
    """By metric."""
    cpu: Mapping[str, float]

    def __str__(self) -> str:
        shown = ((METRICS[name], value) for name, value in self.figures.items())
        figures = ", ".join(f"{metric.format(value)} {metric.unit}" for metric, value in shown)
        return f"{figures:>18}   {describe_cpu(self.cpu)}"
