"""Table to table: publish_table and create_sink, beside what they replace.

Source and copy are in one database. A round is timed from its first statement until the copy has
everything, and then the copy must equal the source. Each ratio is taken within a round, and the
median is reported.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from bench.figures import describe_cpu
from bench.plan import Plan
from bench.report import table
from bench.testbed import Testbed
from bench.usage import private_megabytes
from rig.database import RELAY
from rig.errors import RigError

_ROWS = 1_000_000
_CHANGES = 300_000
_WARMUP_SHARE = 0.1

_SERVER = "mixed"
_SINK_WORKERS = 2
_WRITERS = 2
_PATIENCE_SECONDS = 900

_PROCESSES = {"pg_pulsar snapshot": "Snapshot", "pg_pulsar consumer": "Sink", RELAY: "Relay"}

_DEBEZIUM_SETTINGS = (
    "converter.schemas.enable=false",
    "tombstones.on.delete=false",
    "max.batch.size=8192",
    "max.queue.size=32768",
)

_TABLES = """
    DROP TABLE IF EXISTS sales, sales_copy, order_copies;
    DROP SEQUENCE IF EXISTS sales_turn;
    DROP PUBLICATION IF EXISTS dbz_publication;
    CREATE TABLE sales (
        id bigint PRIMARY KEY,
        customer text NOT NULL,
        total numeric(12, 2) NOT NULL,
        paid boolean NOT NULL,
        placed_at timestamptz NOT NULL,
        note text
    );
    CREATE TABLE sales_copy (LIKE sales INCLUDING ALL);
    CREATE TABLE order_copies (id int PRIMARY KEY, customer text NOT NULL, total numeric NOT NULL);
    CREATE SEQUENCE sales_turn MINVALUE 0"""

_INSERT = """
    INSERT INTO sales
    SELECT n, 'customer ' || n % 9973, n % 100000 * 0.37, false, clock_timestamp(),
           CASE WHEN n % 3 > 0 THEN md5(n::text) END
    FROM generate_series({first}, {last}) n"""

# A transaction inserts 50 rows, updates 40 and deletes 10. No row changes twice, which would spare
# a batch some of its work.
_CHANGES_PER_TRANSACTION = 100
_ROWS_PER_TRANSACTION = 50
_TRANSACTION = f"""\
SELECT turn * 50 AS old, turn * 50 + :rows AS new FROM nextval('sales_turn') turn \\gset
BEGIN;
{_INSERT.format(first=":new::int + 1", last=":new::int + 50")};
UPDATE sales SET paid = true, total = total + 1
WHERE id BETWEEN :old::int + 1 AND :old::int + 40;
DELETE FROM sales WHERE id BETWEEN :old::int + 41 AND :old::int + 50;
COMMIT;
"""

# What a sink took before create_sink: a handler, called for each message.
_HANDLER = """
    CREATE FUNCTION copy_order(message pulsar.message) RETURNS void LANGUAGE plpgsql AS $$
    DECLARE
        change jsonb := pulsar.as_jsonb(message.payload);
    BEGIN
        IF change ->> 'op' = 'd' THEN
            DELETE FROM order_copies WHERE id = (change #>> '{before,id}')::integer;
        ELSE
            INSERT INTO order_copies
            SELECT * FROM jsonb_populate_record(NULL::order_copies, change -> 'after')
            ON CONFLICT (id) DO UPDATE SET customer = excluded.customer, total = excluded.total;
        END IF;
    END
    $$"""
_HANDLED_COLUMNS = ["id", "customer", "total"]


@dataclass
class Outcome:
    events: int
    seconds: float = 0
    cpu: Mapping[str, float] = field(default_factory=dict)
    megabytes: dict[str, float] = field(default_factory=dict)
    """The peak of each of our kinds of process."""

    @property
    def rate(self) -> float:
        return self.events / self.seconds


class Trial:
    """One contender's round, on new tables and a new topic."""

    def __init__(self, bed: Testbed, rows: int, changes: int) -> None:
        self._bed = bed
        self._sql = bed.session
        self._rows = rows
        self._transactions = changes // _CHANGES_PER_TRANSACTION
        self._topic = bed.topic(f"{time.time_ns()}-sales")
        self.outcome = Outcome(changes or rows)
        self._sql.execute(_TABLES)
        self._sql.execute(_INSERT.format(first=1, last=rows))
        self._sql.execute("VACUUM (FREEZE, ANALYZE) sales")

    @contextmanager
    def _timed(self, *peers: str) -> Iterator[None]:
        self._bed.reset()
        with self._bed.metered(*peers) as self.outcome.cpu:
            started = time.perf_counter()
            yield
            self.outcome.seconds = time.perf_counter() - started

    def _fill(self, copy: str, columns: str = "*") -> None:
        """A stream starts from a copy that is up to date."""
        if self._transactions:
            self._sql.execute(f"INSERT INTO {copy} SELECT {columns} FROM sales")
            self._sql.execute(f"VACUUM (FREEZE, ANALYZE) {copy}")

    def _write(self) -> None:
        each = f"--transactions={self._transactions // _WRITERS}"
        self._bed.pgbench(_TRANSACTION, f"--client={_WRITERS}", each, f"--define=rows={self._rows}")

    def _check(self, copy: str, columns: str = "*") -> None:
        differing = self._sql.value(f"""
            SELECT count(*) FROM (SELECT {columns} FROM sales) s FULL JOIN {copy} c USING (id)
            WHERE s::text IS DISTINCT FROM c::text""")
        if differing:
            raise RigError(f"{copy} differs from its source in {differing} rows")

    def _note_memory(self) -> None:
        query = "SELECT backend_type, pid FROM pg_stat_activity WHERE backend_type = ANY (%s)"
        peaks = self.outcome.megabytes
        for kind, pid in self._sql.rows(query, list(_PROCESSES)):
            with suppress(OSError, ValueError):  # It has just ended.
                peaks[kind] = max(peaks.get(kind, 0), private_megabytes(pid))

    def _wait(self, is_done: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not is_done():
            if time.monotonic() > deadline:
                raise RigError(f"waited {_PATIENCE_SECONDS} s for {what}")
            self._note_memory()
            time.sleep(0.05)

    def _await_delivery(self) -> None:
        streaming = "SELECT FROM pulsar.publications WHERE state = 'streaming'"
        self._wait(lambda: self._sql.rows(streaming), "the snapshot")
        self._wait(lambda: not self._sql.rows("SELECT FROM pulsar.backlog LIMIT 1"), "the relay")

    def _await_copy(self, copy: str) -> None:
        """Asking the broker takes a share of the processors, so that waits for the last row."""
        has_last_row = f"SELECT FROM {copy} WHERE id = (SELECT max(id) FROM sales)"
        self._wait(lambda: self._sql.rows(has_last_row), "the last row")
        self._wait(lambda: not self._bed.broker.admin.backlog(self._topic, "copy"), "the copy")

    def _publish(self, **options: object) -> None:
        snapshot = not self._transactions
        self._sql.call(
            "publish_table", "sales", self._topic, snapshot=snapshot, server=_SERVER, **options
        )

    @contextmanager
    def _subscribed(self) -> Iterator[None]:
        self._sql.call("create_subscription", "copy", self._topic, server=_SERVER)
        yield
        self._sql.call("unpublish_table", "sales")
        self._sql.call("drop_consumer", "copy")
        self._sql.call("drop_subscription", "copy")

    def extension(self) -> None:
        self._fill("sales_copy")
        with self._subscribed():
            self._sql.call("create_sink", "copy", "sales_copy", workers=_SINK_WORKERS)
            if self._transactions:
                self._publish()
            with self._timed():
                if self._transactions:
                    self._write()
                else:
                    self._publish()
                self._await_delivery()
                self._await_copy("sales_copy")
            self._check("sales_copy")

    def debezium(self) -> None:
        self._fill("sales_copy")
        capture, writer = self._bed.jvm("capture"), self._bed.jvm("writer")
        start = ("start", "bench", "public.sales", *_DEBEZIUM_SETTINGS)
        with capture.opened(self._topic.removesuffix("-sales")), writer.opened(self._topic):
            if self._transactions:
                capture.ask(*start, "snapshot.mode=no_data")
                streaming = "SELECT FROM pg_stat_replication WHERE state = 'streaming'"
                self._wait(lambda: self._sql.rows(streaming), "Debezium to stream")
            with self._timed("capture", "writer"):
                writer.tell("consume", self.outcome.events)
                if self._transactions:
                    self._write()
                else:
                    capture.ask(*start)
                writer.answer("consume")
            self._check("sales_copy")

    def _drain(self, function: str, target: str) -> None:
        """Times only the consuming, of changes that are already in the topic."""
        columns = ", ".join(_HANDLED_COLUMNS)
        self._fill("order_copies", columns)
        with self._subscribed():
            self._publish(columns=_HANDLED_COLUMNS)
            self._write()
            self._await_delivery()
            with self._timed():
                self._sql.call(function, "copy", target, workers=_SINK_WORKERS)
                self._await_copy("order_copies")
            self._check("order_copies", columns)

    def sink(self) -> None:
        self._drain("create_sink", "order_copies")

    def handler(self) -> None:
        self._drain("create_consumer", "copy_order")


@dataclass(frozen=True)
class Race:
    title: str
    against: str
    ours: Callable[[Trial], None]
    theirs: Callable[[Trial], None]
    target: float
    rows: int = 0
    changes: int = 0


_DEBEZIUM = "Debezium and a JDBC writer"
_RACES = {
    "snapshot": Race("Snapshot", _DEBEZIUM, Trial.extension, Trial.debezium, 1.5, _ROWS),
    "stream": Race("Changes", _DEBEZIUM, Trial.extension, Trial.debezium, 1.5, changes=_CHANGES),
    "sink": Race("Sink alone", "a handler", Trial.sink, Trial.handler, 3, changes=_CHANGES),
}


def _trial(bed: Testbed, race: Race, contender: Callable[[Trial], None], scale: float) -> Outcome:
    if race.changes:
        turns = max(round(race.changes * scale / _CHANGES_PER_TRANSACTION / _WRITERS), 1) * _WRITERS
        trial = Trial(bed, turns * _ROWS_PER_TRANSACTION, turns * _CHANGES_PER_TRANSACTION)
    else:
        trial = Trial(bed, max(round(race.rows * scale), 1), 0)
    contender(trial)
    outcome = trial.outcome
    figures = f"{outcome.events:>9,} in {outcome.seconds:5.1f} s, load {os.getloadavg()[0]:.1f}"
    label = f"{race.title:<11}{contender.__name__:<10}"
    print(f"{label}{figures}   {describe_cpu(outcome.cpu)}", flush=True)
    return outcome


def _rounds(bed: Testbed, plan: Plan, race: Race) -> list[tuple[Outcome, Outcome]]:
    """Ours and theirs. The order turns round, so that a steady drift favours nobody."""
    rounds = []
    for number in range(-plan.warmup, plan.rounds):
        scale = plan.scale * (_WARMUP_SHARE if number < 0 else 1)
        order = (race.ours, race.theirs)[:: -1 if number % 2 else 1]
        outcomes = {contender: _trial(bed, race, contender, scale) for contender in order}
        rounds.append((outcomes[race.ours], outcomes[race.theirs]))
    return rounds[plan.warmup :]


def _speed_row(race: Race, rounds: list[tuple[Outcome, Outcome]]) -> list[str]:
    ratios = [ours.rate / theirs.rate for ours, theirs in rounds]
    ratio = statistics.median(ratios)
    rates = (statistics.median(one.rate for one in of) for of in zip(*rounds, strict=True))
    return [
        race.title,
        f"{rounds[0][0].events:,}",
        race.against,
        *(f"{rate:,.0f}" for rate in rates),
        f"{ratio:.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"at least {race.target:g}",
        "yes" if ratio >= race.target else "**no**",
    ]


def _memory_table(*sizes: list[Outcome]) -> str:
    def peak(outcomes: list[Outcome], kind: str) -> str:
        seen = [one.megabytes[kind] for one in outcomes if kind in one.megabytes]
        return f"{max(seen):.1f}" if seen else "too brief to see"

    rows = ([f"{of[0].events:,}", *(peak(of, kind) for kind in _PROCESSES)] for of in sizes)
    return table(["Rows", *(f"{name}, peak (MB)" for name in _PROCESSES.values())], rows)


def measure_tables(bed: Testbed, plan: Plan, names: list[str]) -> Iterator[list[str]]:
    """The sections of the report so far, after each race."""
    heading = ["Workload", "Events", "Against", "pg_pulsar (events/s)", "Peer (events/s)"]
    heading += ["Ratio", "Range", "Target", "Met"]
    bed.session.execute(_HANDLER)
    speeds, memory = [], ""
    for race in (_RACES[name] for name in names):
        rounds = _rounds(bed, plan, race)
        speeds.append(_speed_row(race, rounds))
        if race.rows:
            small = _trial(bed, race, race.ours, plan.scale / 10)
            memory = _memory_table([small], [ours for ours, _ in rounds])
        yield [table(heading, speeds), memory]
