"""Results as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from bench.contenders import CONTENDERS
from bench.figures import METRICS, Results, Samples
from bench.targets import TARGETS


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([head, "|---" * len(header) + "|", *body])


def figures_table(results: Results) -> str:
    metrics = {name: metric for name, metric in METRICS.items() if name in results}
    rows = []
    for name, contender in CONTENDERS.items():
        cells = [
            metric.format(results[key][name]) if name in results[key] else ""
            for key, metric in metrics.items()
        ]
        if any(cells):
            rows.append([contender.title, contender.after_a_crash, *cells])
    titles = (f"{metric.title} ({metric.unit})" for metric in metrics.values())
    return table(["Contender", "After a crash", *titles], rows)


def ratios_table(samples: Samples) -> str:
    """Of the targets whose contenders have all run; empty if there is none."""
    rows = []
    for target in TARGETS:
        if ratios := target.ratios(samples):
            ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
            bound = f"{'at most' if target.is_ceiling else 'at least'} {target.bound:g}"
            verdict = "yes" if target.is_met(ratio) else "**no**"
            rows.append([target.title, target.against, f"{ratio:.2f}", spread, bound, verdict])
    return table(["Workload", "Against", "Ratio", "Range", "Target", "Met"], rows) if rows else ""
