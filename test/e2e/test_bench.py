"""The benchmark's judgement: of arrivals, of ratios and of noise. Nothing here is timed."""

import math
from array import array
from xml.etree import ElementTree

import pytest

from bench.arrivals import ArrivalError, Arrivals, check_arrivals
from bench.chart import chart
from bench.figures import medians
from bench.noise import estimate
from bench.report import figures_table, ratios_table

SAMPLES = {
    "commits": {
        "none": [2000, 2000, 2000],
        "default": [1000, 1250, 3000],
        "direct": [1200, 1200, 1200],
        "java": [100, 250, 600],
        "poller": [500, 5000, 500],
        "debezium": [1000, 1000, 1000],
    },
    "p50": {"default": [13, 26, 5], "java": [10, 20, 10]},
    "bulk": {"mixed": [99, 99, 99], "producer": [100, 100, 100]},
    "consume": {"default": [200, 200, 200], "consumer": [100, 100, 100]},
}
RESULTS = medians(SAMPLES)


def rows_of(table):
    return [line[2:-2].split(" | ") for line in table.splitlines()[2:]]


def test_messages_may_arrive_in_any_order():
    check_arrivals([1, 2, 3], [3, 1, 2])


@pytest.mark.parametrize(
    ("sent", "arrived", "complaint"),
    [
        ([1, 2, 3], [1, 3], r"1 lost \(such as 2\)$"),
        ([1, 2, 3], [1, 2, 3, 3], r": 1 duplicated \(such as 3\)$"),
        ([1, 2, 3], [1, 2, 3, 9], r": 1 foreign \(such as 9\)$"),
        ([1, 2, 3], [1, 2, 2], "1 lost .* 1 duplicated"),
        ([1, 2, 3], [1, 2, 9], "1 lost .* 1 foreign"),
        ([1, 2, 3], [], "3 lost"),
        ([], [], "nothing was sent"),
        ([1, 1], [1], "not unique"),
    ],
)
def test_anything_but_each_message_once_fails(sent, arrived, complaint):
    with pytest.raises(ArrivalError, match=complaint):
        check_arrivals(sent, arrived)


def test_rates_and_latencies_come_from_the_sinks_notes():
    # All are built at 0, and the nth arrives after n ms.
    notes = array("q", [field for n in range(1, 101) for field in (n, 0, 1000 * n)])
    arrivals = Arrivals.parse(notes.tobytes())
    assert list(arrivals.tokens) == list(range(1, 101))
    assert arrivals.rate(start=-100_000) == 500
    assert (arrivals.latency_ms(50), arrivals.latency_ms(99)) == (50, 99)


def test_a_drain_that_slows_down_shows_in_its_last_fifth():
    arrivals = Arrivals(range(6), [0] * 6, [0, 1000, 2000, 3000, 4000, 8000])
    assert (arrivals.rate_in_fifth(0), arrivals.rate_in_fifth(4)) == (1000, 250)


def test_each_ratio_has_its_verdict():
    assert [row[2:] for row in rows_of(ratios_table(SAMPLES))] == [
        ["1.30", "0.50 to 1.30", "at most 1", "**no**"],
        ["5.00", "5.00 to 10.00", "at least 6", "**no**"],
        ["1.25", "1.00 to 3.00", "at least 1.25", "yes"],
        ["0.60", "0.60 to 0.60", "at least 0.8", "**no**"],
        ["0.99", "0.99 to 0.99", "at least 1", "**no**"],
        ["2.00", "2.00 to 2.00", "at least 2", "yes"],
    ]


def test_a_lower_latency_meets_its_target():
    (row,) = rows_of(ratios_table({"p50": {"default": [5], "java": [10]}}))
    assert row[2:] == ["0.50", "0.50 to 0.50", "at most 1", "yes"]


def test_a_ratio_needs_all_its_rivals():
    samples = {"commits": {"default": [1200], "poller": [500]}}
    assert ratios_table(samples) == ""
    assert [row[-1] for row in rows_of(figures_table(medians(samples)))] == ["1,200", "500"]


def test_the_chart_has_a_bar_for_each_figure():
    shapes = ElementTree.fromstring(chart(RESULTS)).findall("{*}rect")
    bars = [shape for shape in shapes if shape.get("class") != "ground"]
    assert len(bars) == sum(map(len, RESULTS.values()))


def test_a_verdict_needs_the_whole_interval():
    cost = estimate(range(1, 25))
    assert (cost.low, cost.median, cost.high) == (7, 12.5, 18)
    assert cost.verdict_under(19) == "met"
    assert cost.verdict_under(13) == "too noisy to tell"
    assert cost.verdict_under(7) == "**not met**"
    assert estimate([0, 0, 0]).high == math.inf
