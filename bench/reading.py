"""A scan of a whole topic beside the Java client's Reader, and a scan of only its end.

Each contender adds up the sizes of the payloads, and must get the sum that was sent. They take
turns within a round, and each ratio is taken there. The last minute is imitated: its messages
are sent after a pause longer than pulsar.clock_skew, and also to a topic that has no others.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from bench.figures import describe_cpu
from bench.plan import Plan
from bench.report import table
from bench.testbed import Testbed

_MESSAGES = 1_000_000
_RECENT_MESSAGES = 20_000
_PAUSE_SECONDS = 2

_JAVA = "The Java client's Reader"
_SHORT = "A topic that has only those"

_Scans = Mapping[str, Callable[[], int]]


def _send(bed: Testbed, name: str, count: int) -> int:
    """JSON of about 200 bytes over 1,000 keys. Returns the bytes of the payloads."""
    sent: int = bed.session.value(
        """SELECT sum(length(payload))::bigint
           FROM generate_series(1, %s::integer) n,
               format('{"id":%%s,"note":"%%s"}', n, repeat(md5(n::text), 6)) payload,
               pulsar.txn_send(%s, payload, key => n %% 1000, server => 'mixed')""",
        count,
        bed.topic(name),
    )
    bed.database.wait_for_delivery()
    return sent


def _create_table(bed: Testbed, name: str) -> None:
    """A subscription keeps the messages, whatever the broker's retention."""
    bed.broker.admin.create_topic(bed.topic(name))
    bed.broker.admin.subscribe(bed.topic(name), "keep")
    bed.session.execute(f"""
        CREATE FOREIGN TABLE {name} (
            id bigint,
            payload bytea OPTIONS (meta 'payload'),
            at timestamptz OPTIONS (meta 'publish_time')
        ) SERVER mixed OPTIONS (topic '{bed.topic(name)}')""")


def _race(bed: Testbed, plan: Plan, scans: _Scans, expected: int) -> dict[str, list[float]]:
    """The seconds of each measured round."""
    seconds: dict[str, list[float]] = {title: [] for title in scans}
    for number in range(-plan.warmup, plan.rounds):
        for title, scan in scans.items():
            with bed.metered("reader") as cpu:
                started = time.perf_counter()
                found = scan()
                took = time.perf_counter() - started
            if found != expected:
                raise RuntimeError(f"{title}: {found} bytes, not {expected}")
            print(f"{title:<34}{took:7.3f} s   {describe_cpu(cpu)}", flush=True)
            if number >= 0:
                seconds[title].append(took)
    return seconds


def _rows(seconds: Mapping[str, Sequence[float]], rival: str, count: int) -> list[list[str]]:
    rows = []
    for title, ours in seconds.items():
        ratios = [theirs / took for took, theirs in zip(ours, seconds[rival], strict=True)]
        median = statistics.median(ours)
        speed = [f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        rows.append([title, f"{median * 1000:,.0f}", f"{count / median:,.0f}", *speed])
    return rows


def measure_reading(bed: Testbed, plan: Plan, _names: Sequence[str]) -> Iterator[list[str]]:
    """Yields the sections of the report."""

    def query(source: str, condition: str = "true") -> Callable[[], int]:
        text = f"SELECT sum(length(payload)) FROM {source} WHERE {condition}"
        return lambda: int(bed.session.value(text))

    count, recent = plan.scaled(_MESSAGES), plan.scaled(_RECENT_MESSAGES)
    columns = ["Time (ms)", "msg/s", "Speed, relative", "Range"]
    for name in ("long", "short"):
        _create_table(bed, name)
    topic = bed.topic("long")
    sent = _send(bed, "long", count)

    with bed.jvm("reader").opened() as java:
        whole = {
            _JAVA: lambda: java.ask("read", topic),
            "A foreign table": query("long"),
            "read_topic": query(f"pulsar.read_topic('{topic}', server => 'mixed')"),
            "A foreign table, decoding JSON": query("long", "id > 0"),
        }
        rows = _rows(_race(bed, plan, whole, sent), _JAVA, count)
    sections = [table([f"All of {count:,} messages", *columns], rows)]
    yield sections

    time.sleep(_PAUSE_SECONDS)
    condition = f"at >= '{bed.session.value('SELECT now()::text')}'"
    sent = _send(bed, "long", recent)
    _send(bed, "short", recent)
    ends = {_SHORT: query("short", condition), "The long topic": query("long", condition)}
    rows = _rows(_race(bed, plan, ends, sent), _SHORT, recent)
    yield [*sections, table([f"The last {recent:,} messages", *columns], rows)]
