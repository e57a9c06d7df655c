"""What the extension costs those who do not use it. Each measure yields rows of the table."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bench.noise import estimate
from bench.pgbench import pgbench
from bench.plan import Plan
from bench.servers import DurableCluster
from bench.testbed import Testbed
from bench.usage import precise_cpu_seconds
from bench.workloads import subscribe
from rig.database import Database

_IDLE_SECONDS = 60
_IDLE_PERCENT = 0.1
_SETTLING_SECONDS = 3

_PAIRS = 24
_BURSTS = 3
_BURST_TRANSACTIONS = 10_000
_OVERHEAD_PERCENT = 1


def idle(bed: Testbed, plan: Plan) -> Iterator[list[str]]:
    topic, seconds = bed.topic("idle"), plan.scaled(_IDLE_SECONDS)
    subscribe(bed, "default", topic)
    bed.session.poll(topic, 1)
    time.sleep(_SETTLING_SECONDS)
    before = precise_cpu_seconds(bed.relay_pid)
    time.sleep(seconds)
    percent = 100 * (precise_cpu_seconds(bed.relay_pid) - before) / seconds
    bed.session.call("drop_subscription", topic)
    verdict = "met" if percent < _IDLE_PERCENT else "**not met**"
    yield [
        "Idle relay",
        f"two servers and a subscription, {seconds} s",
        f"{percent:.3f}% of a core",
        f"under {_IDLE_PERCENT}%: {verdict}",
    ]


@contextmanager
def _on_one_core() -> Iterator[None]:
    """Confines the processes started meanwhile, so that no wake-up crosses between cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _trivial_rate(database: Database, *, preloaded: bool) -> float:
    """After a restart, since each start has its own luck with the layout of memory."""
    cluster = database.cluster
    cluster.settings["shared_preload_libraries"] = "pg_pulsar" if preloaded else ""
    cluster.restart()
    if preloaded:
        database.wait_for_state("running")
    environment, size = cluster.environment(database.name), f"--transactions={_BURST_TRANSACTIONS}"
    return max(pgbench(cluster, environment, "SELECT 1", size) for _ in range(_BURSTS))


def overhead(bed: Testbed, plan: Plan) -> Iterator[list[str]]:
    percents = []
    with _on_one_core(), DurableCluster(bed.cluster.installation, bed.cluster.settings) as cluster:
        databases = {True: Database(cluster, "installed"), False: Database(cluster, "untouched")}
        witness = bed.topic("witness-overhead")
        databases[True].add_server(bed.broker.service_url, witness_topic=witness)
        for pair in range(plan.scaled(_PAIRS)):
            order = (True, False) if pair % 2 else (False, True)
            rates = {side: _trivial_rate(databases[side], preloaded=side) for side in order}
            percents.append(100 * (rates[False] / rates[True] - 1))
            print(f"overhead: {rates[True]:,.0f}/s with, {rates[False]:,.0f}/s without", flush=True)
    cost = estimate(percents)
    yield [
        "Unused extension",
        f"`SELECT 1`, {len(percents)} pairs of starts",
        f"{cost.median:+.2f}% time (95% interval {cost.low:+.2f} to {cost.high:+.2f})",
        f"under {_OVERHEAD_PERCENT}%: {cost.verdict_under(_OVERHEAD_PERCENT)}",
    ]
