"""Results as an SVG chart, with a panel of bars for each workload."""

from collections.abc import Iterator, Mapping
from html import escape

from bench.contenders import CONTENDERS, EXTENSION
from bench.figures import METRICS, Metric, Results

_PANELS = ("commits", "p50", "bulk", "consume")
_PANEL_WIDTH = 420
_LABEL_WIDTH = 135
_LONGEST_BAR = 205
_ROW_HEIGHT = 24
_MARGIN = 16

# The chart brings its own background, so it is legible whatever the page's is.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title, text.ours { font-weight: 600 }
.ground { fill: #ffffff } rect.ours { fill: #0969da } rect.peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .ground { fill: #0d1117 } rect.ours { fill: #4493f8 } rect.peer { fill: #6e7681 }
}"""


def _text(x: float, y: float, kind: str, words: str, anchor: str = "start") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text class="{kind}" {place}>{escape(words)}</text>'


def _panel(metric: Metric, figures: Mapping[str, float], left: int, top: int) -> Iterator[str]:
    better = "less" if metric.is_time else "more"
    yield _text(left, top + 14, "title", f"{metric.title} ({metric.unit}, {better} is better)")
    best_first = sorted(figures, key=figures.__getitem__, reverse=not metric.is_time)
    for row, name in enumerate(best_first, 1):
        kind = "ours" if name in EXTENSION else "peer"
        x, y = left + _LABEL_WIDTH, top + row * _ROW_HEIGHT
        length = _LONGEST_BAR * figures[name] / max(figures.values())
        yield _text(x - 8, y + 14, kind, CONTENDERS[name].short_title, "end")
        yield f'<rect class="{kind}" x="{x}" y="{y}" width="{length:.1f}" height="18" rx="2"/>'
        yield _text(x + length + 6, y + 14, kind, metric.format(figures[name]))


def chart(results: Results) -> str:
    panels = [name for name in _PANELS if name in results]
    shapes: list[str] = []
    top = _MARGIN
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, name in enumerate(pair):
            shapes += _panel(METRICS[name], results[name], _MARGIN + column * _PANEL_WIDTH, top)
        top += _ROW_HEIGHT * (1 + max(len(results[name]) for name in pair)) + _MARGIN
    width = _MARGIN + min(len(panels), 2) * _PANEL_WIDTH
    size = f'width="{width}" height="{top}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {top}" role="img">',
        "<title>pg_pulsar beside its peers</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="ground" {size} rx="6"/>',
        *shapes,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
