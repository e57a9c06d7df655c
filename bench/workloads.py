"""One round of each workload, for any of its contenders. Each checks what arrived."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from bench import statements
from bench.arrivals import Arrivals, check_arrivals
from bench.contenders import EXTENSION
from bench.figures import Round
from bench.pgbench import Load
from bench.testbed import Testbed, now
from rig.session import Session
from rig.waiting import PATIENCE, wait_until

_DUAL_WRITES = ("java", "dual")
_STREAMING = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"


def _peer(contender: str) -> str | None:
    return None if contender in EXTENSION else contender


@contextmanager
def _running(bed: Testbed, contender: str, topic: str) -> Iterator[None]:
    """Has the contender's Java program, if any, connected for the block."""
    if contender in EXTENSION:
        yield
        return
    with bed.jvm(contender).opened(topic):
        if contender == "debezium":
            wait_until(lambda: bed.session.rows(_STREAMING), "Debezium to stream")
        yield
    wait_until(lambda: not bed.session.rows("TABLE pg_replication_slots"), "the slot to go")


def _script(contender: str, topic: str) -> str:
    if contender in EXTENSION:
        return statements.commit_script(statements.extension_send(contender, f"'{topic}'"))
    return statements.commit_script(statements.OUTBOX_SEND)


def _commit(
    bed: Testbed, contender: str, topic: str, load: Load
) -> tuple[Arrivals, dict[str, float]]:
    bed.reset()
    with _running(bed, contender, topic):
        if contender not in _DUAL_WRITES:
            # One message first, so that whatever relays it is connected before the clock starts.
            bed.pgbench(_script(contender, topic), "--transactions=1")
            bed.await_arrivals(bed.orders())
            bed.checked_arrivals(bed.tokens_in("orders"))
            bed.session.execute("TRUNCATE orders RESTART IDENTITY")
        with bed.metered(_peer(contender)) as cpu:
            if contender in _DUAL_WRITES:
                shape = statements.KEYS, statements.PADDING
                bed.jvm(contender).ask("run", load.clients, load.seconds, load.rate, *shape)
            else:
                bed.pgbench(_script(contender, topic), *load.options())
            bed.await_arrivals(bed.orders())
    return bed.checked_arrivals(bed.tokens_in("orders")), cpu


def commits(bed: Testbed, contender: str, topic: str, load: Load) -> Round:
    if contender == "none":
        bed.reset()
        with bed.metered() as cpu:
            rate = bed.pgbench(statements.commit_script(statements.NO_SEND), *load.options())
        return Round({"commits": rate}, cpu)
    arrivals, cpu = _commit(bed, contender, topic, load)
    return Round({"commits": arrivals.rate(min(arrivals.built_at))}, cpu)


def latency(bed: Testbed, contender: str, topic: str, load: Load) -> Round:
    arrivals, cpu = _commit(bed, contender, topic, load)
    return Round({"p50": arrivals.latency_ms(50), "p99": arrivals.latency_ms(99)}, cpu)


def _send_rows(bed: Testbed, contender: str, topic: str, count: int) -> None:
    rows = statements.source_rows(count)
    if contender in EXTENSION:
        bed.session.execute(statements.bulk_send(contender, topic, rows))
    else:
        bed.jvm(contender).ask("send", rows)
        bed.jvm(contender).ask("commit")
    bed.await_arrivals(count)


def bulk(bed: Testbed, contender: str, topic: str, count: int) -> Round:
    bed.fill_source(count)
    bed.reset()
    with _running(bed, contender, topic):
        _send_rows(bed, contender, topic, 1)
        bed.checked_arrivals([1])
        with bed.metered(_peer(contender)) as cpu:
            start = now()
            _send_rows(bed, contender, topic, count)
    return Round({"bulk": bed.checked_arrivals(range(1, count + 1)).rate(start)}, cpu)


def subscribe(bed: Testbed, server: str, topic: str) -> None:
    """The subscription has the name of its topic."""
    bed.session.call("create_subscription", topic, topic, server=server)


def consume_batch(session: Session, subscription: str) -> int:
    """One transaction. Returns how many messages it has stored."""
    return int(session.row(statements.CONSUME, subscription)[0])


def consume_until(session: Session, subscription: str, count: int) -> None:
    """Returns once it has stored that many, or no more come."""
    last_progress = time.monotonic()
    while count > 0 and time.monotonic() - last_progress < PATIENCE:
        if stored := consume_batch(session, subscription):
            count -= stored
            last_progress = time.monotonic()


def _store_only(bed: Testbed, count: int) -> Round:
    """What any consumer has to do, with rows that are in the database already."""
    bed.fill_source(count)
    bed.reset()
    with bed.metered() as cpu:
        start = now()
        for first in range(0, count, statements.BATCH):
            bed.session.execute(statements.STORE_ONLY, first, min(first + statements.BATCH, count))
        rate = count * 1e6 / (now() - start)
    check_arrivals(range(1, count + 1), bed.tokens_in("received"))
    return Round({"consume": rate}, cpu)


def consume(bed: Testbed, contender: str, count: int) -> Round:
    """The messages wait in an open Pulsar transaction, so that nobody fetches before the start."""
    if contender == "none":
        return _store_only(bed, count)
    topic = bed.topic(f"for-{contender}")
    bed.fill_source(count)
    if contender in EXTENSION:
        subscribe(bed, contender, topic)
    with bed.jvm("producer").opened(topic) as producer:
        producer.ask("send", statements.source_rows(count))
        bed.reset()
        with _running(bed, contender, topic), bed.metered(_peer(contender)) as cpu:
            start = now()
            producer.ask("commit")
            if contender in EXTENSION:
                consume_until(bed.session, topic, count)
            else:
                bed.jvm(contender).ask("consume", count)
            rate = count * 1e6 / (now() - start)
            bed.database.wait_for_delivery()
    check_arrivals(range(1, count + 1), bed.tokens_in("received"))
    return Round({"consume": rate}, cpu)
