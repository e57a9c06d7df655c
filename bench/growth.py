"""How pg_pulsar fares as the work grows. Each measure yields rows of the table."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

from bench import statements, workloads
from bench.comparison import BULK_MESSAGES, SECONDS
from bench.figures import METRICS, Round, describe_cpu
from bench.pgbench import Load
from bench.plan import Plan
from bench.testbed import Testbed, now
from bench.usage import memory_samples
from rig.progress import step

_CLIENTS = (1, 8, 50, 200)
_CONNECTIONS_A_SECOND = 50  # On a busy machine. A scaled-down round must outlast connecting.
_TOPICS = (1, 10, 100, 1000)
_TOPICS_LOADED_AT_ONCE = 50
_BACKLOG_MESSAGES = 5_000_000
_BACKLOG_TRANSACTION = 100


def _title(measure: str, server: str) -> str:
    return f"{measure}, {'defaults' if server == 'default' else server}"


def _median_figure(plan: Plan, label: str, metric: str, run: Callable[[], Round]) -> float:
    figures = []
    for _ in range(plan.rounds):
        outcome = run()
        print(f"{label:<27}{outcome}", flush=True)
        figures.append(outcome.figures[metric])
    return statistics.median(figures)


def _median(plan: Plan, label: str, metric: str, run: Callable[[], Round]) -> str:
    figure = _median_figure(plan, label, metric, run)
    return f"{METRICS[metric].format(figure)} {METRICS[metric].unit}"


def warm_up(bed: Testbed, plan: Plan) -> None:
    topic = bed.topic("warm-up")
    with bed.jvm("sink").opened(topic):
        for server in list(plan.contenders) * plan.warmup:
            outcome = workloads.commits(bed, server, topic, Load(plan.scaled(SECONDS)))
            print(f"{'warm-up':<27}{outcome}", flush=True)


def clients(bed: Testbed, plan: Plan) -> Iterator[list[str]]:
    topic = bed.topic("clients")
    with bed.jvm("sink").opened(topic):
        for server in plan.contenders:
            for count in _CLIENTS:
                load = Load(max(plan.scaled(SECONDS), count // _CONNECTIONS_A_SECOND), count)
                rate, ceiling = (
                    _median_figure(
                        plan,
                        f"{count} clients, {contender}",
                        "commits",
                        partial(workloads.commits, bed, contender, topic, load),
                    )
                    for contender in (server, "none")
                )
                result = f"{rate:,.0f} commits/s, {rate / ceiling:.2f} of no messaging"
                yield [_title("Clients", server), f"{count}", result, ""]


def _open_topics(bed: Testbed, server: str, names: list[str]) -> None:
    """Sends to each, so that the broker has loaded it and the relay has a producer for it."""
    send = "SELECT pulsar.txn_send(t, 'opening', server => %s) FROM unnest(%s::text[]) t"
    for first in range(0, len(names), _TOPICS_LOADED_AT_ONCE):
        bed.session.execute(send, server, names[first : first + _TOPICS_LOADED_AT_ONCE])
        bed.database.wait_for_delivery()


def _spread_commits(bed: Testbed, server: str, prefix: str, count: int, load: Load) -> Round:
    topic = f"'{prefix}' || :topic" if count > 1 else f"'{prefix}0'"
    script = statements.commit_script(statements.extension_send(server, topic), count)
    bed.reset()
    with bed.metered() as cpu:
        bed.pgbench(script, *load.options())
        bed.await_arrivals(bed.orders())
    arrivals = bed.checked_arrivals(bed.tokens_in("orders"))
    return Round({"commits": arrivals.rate(min(arrivals.built_at))}, cpu)


def topics(bed: Testbed, plan: Plan) -> Iterator[list[str]]:
    prefix, load = bed.topic("spread-"), Load(plan.scaled(SECONDS))
    for count in sorted({plan.scaled(count) for count in _TOPICS}):
        names = [f"{prefix}{number}" for number in range(count)]
        for server in plan.contenders:
            with step(f"Opening {count} topics"):
                _open_topics(bed, server, names)
            with bed.jvm("sink").opened(*names):
                run = partial(_spread_commits, bed, server, prefix, count, load)
                rate = _median(plan, f"{count} topics, {server}", "commits", run)
            yield [_title("Topics", server), f"{count:,}", rate, ""]


def bulk(bed: Testbed, plan: Plan) -> Iterator[list[str]]:
    topic, size = bed.topic("bulk"), plan.scaled(BULK_MESSAGES)
    with bed.jvm("sink").opened(topic):
        # The Java producer shows how much of a difference is the broker's.
        for server in (*plan.contenders, "producer"):
            for _ in range(plan.warmup):
                workloads.bulk(bed, server, topic, size)
            for count in (size, 10 * size):
                run = partial(workloads.bulk, bed, server, topic, count)
                rate = _median(plan, f"bulk of {count}, {server}", "bulk", run)
                yield [_title("Bulk", server), f"{count:,} messages", rate, ""]


def _build_backlog(bed: Testbed, server: str, topic: str, count: int) -> None:
    rows = statements.generated_rows("start", f"least(start + {_BACKLOG_TRANSACTION - 1}, {count})")
    bed.session.execute(f"""
        DO $$ BEGIN
            FOR start IN 1..{count} BY {_BACKLOG_TRANSACTION} LOOP
                SET LOCAL synchronous_commit = off;
                PERFORM ({statements.bulk_send(server, topic, rows)});
                COMMIT;
            END LOOP;
        END $$""")


def backlog(bed: Testbed, plan: Plan) -> Iterator[list[str]]:
    topic, count = bed.topic("backlog"), plan.scaled(_BACKLOG_MESSAGES)
    for server in plan.contenders:
        bed.session.call("pause", server)
        bed.database.wait_for_state("paused", server)
        with step(f"Building a backlog of {count:,}"):
            _build_backlog(bed, server, topic, count)
            bed.reset()
        with bed.jvm("sink").opened(topic):
            with bed.metered() as cpu, memory_samples(bed.relay_pid) as memory:
                start = now()
                bed.session.call("resume", server)
                bed.await_arrivals(count)
            arrivals = bed.checked_arrivals(range(1, count + 1))
        print(f"backlog, {server}: {describe_cpu(cpu)}", flush=True)
        title = _title("Backlog", server)
        whole = f"{count:,} messages, {_BACKLOG_TRANSACTION} a transaction"
        yield [title, whole, f"{arrivals.rate(start):,.0f} msg/s", ""]
        yield [title, "first fifth", f"{arrivals.rate_in_fifth(0):,.0f} msg/s", ""]
        yield [title, "last fifth", f"{arrivals.rate_in_fifth(4):,.0f} msg/s", ""]
        peak = f"{max(memory):.0f} MB, from {memory[0]:.0f} MB"
        yield [title, "the relay's peak private memory", peak, ""]
