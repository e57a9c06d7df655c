"""Ten minutes in which pgbench sends as fast as it can, and one client consumes that."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from bench import statements
from bench.arrivals import check_arrivals
from bench.pgbench import Load
from bench.plan import Plan
from bench.testbed import Testbed
from bench.usage import private_megabytes
from bench.workloads import consume_batch, consume_until, subscribe

_PERIODS = 10
_PERIOD_SECONDS = 60

HEADER = (
    *("Steady load", "Until (s)", "Commits/s", "Consumed/s", "Unconsumed", "Relay (MB)"),
    *("Journal (MB)", "Inbox (MB)", "History (MB)", "All tables (MB)"),
)


def _table_megabytes(bed: Testbed) -> list[float]:
    """With their indexes."""
    query = "SELECT t, pg_total_relation_size(t) / 2^20 FROM unnest(%s::text[]) t"
    sizes: dict[str, float] = dict(bed.session.rows(query, bed.extension_tables()))
    journal = sizes["pulsar.journal"] + sizes["pulsar.journal_parts"]
    return [journal, sizes["pulsar.inbox"], sizes["pulsar.history"], sum(sizes.values())]


def _steady(bed: Testbed, server: str, period: int) -> Iterator[list[str]]:
    topic = bed.topic(f"steady-{server}")
    script = statements.commit_script(statements.extension_send(server, f"'{topic}'"))
    subscribe(bed, server, topic)
    bed.reset()
    pool = ThreadPoolExecutor()
    sending = pool.submit(bed.pgbench, script, *Load(_PERIODS * period).options())
    # After a failure here, pgbench ends with the cluster.
    pool.shutdown(wait=False)
    start = sampled_at = time.monotonic()
    committed = consumed = 0
    for number in range(1, _PERIODS + 1):
        before = committed, consumed
        while not sending.done():
            consumed += consume_batch(bed.session, topic)
            if time.monotonic() >= start + number * period:
                break
        else:
            sending.result()
        committed, seconds = bed.orders(), time.monotonic() - sampled_at
        sampled_at += seconds
        rates = (committed - before[0]) / seconds, (consumed - before[1]) / seconds
        counts = sampled_at - start, *rates, committed - consumed
        sizes = private_megabytes(bed.relay_pid), *_table_megabytes(bed)
        yield [server, *(f"{n:,.0f}" for n in counts), *(f"{size:,.1f}" for size in sizes)]
    sending.result()
    consume_until(bed.session, topic, bed.orders() - consumed)
    check_arrivals(bed.tokens_in("orders"), bed.tokens_in("received"))


def steady(bed: Testbed, plan: Plan) -> Iterator[list[str]]:
    print(" | ".join(HEADER), flush=True)
    period = plan.scaled(_PERIOD_SECONDS)
    # With their defaults, the tables would go on growing for longer than the run.
    retentions = dict.fromkeys(("pulsar.inbox_retention", "pulsar.history_retention"), f"{period}s")
    for server in plan.contenders:
        # In a new cluster, since tables that other measures have stretched would hide growth.
        with ExitStack() as cleanup:
            settings = retentions | bed.cluster.settings
            fresh = Testbed(cleanup, bed.cluster.installation, bed.broker, settings)
            yield from _steady(fresh, server, period)
