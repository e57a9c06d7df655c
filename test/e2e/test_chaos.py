"""kill -9 at random, under load; then the topics must equal the tables.

PG_PULSAR_CHAOS_KILLS sets the number of kills. PG_PULSAR_SEED replays a run's victims, pauses and
each worker's choices; how the processes interleave is up to the machine.
"""

import os
import random
import time

import pytest

from chaos.audit import audit
from chaos.background import ModeChanges, Unloads, set_delivery
from chaos.comparison import Faults, compare
from chaos.kills import VICTIMS, schedule, strike
from chaos.trial import NO_RETENTION, NO_TRANSACTIONS, SEED, Trial, wait_for_consumers
from rig.waiting import PATIENCE, wait_until

KILLS = int(os.environ.get("PG_PULSAR_CHAOS_KILLS") or 12)
FEWER_KILLS = min(KILLS, max(KILLS // 4, len(VICTIMS)))

IS_LONG = bool(os.environ.get("PG_PULSAR_CHAOS_KILLS") or os.environ.get("PG_PULSAR_LARGE"))
SECONDS_OF_UNLOADS = max(50, KILLS) if IS_LONG else 12
KILLS_AMID_CHANGES = KILLS if IS_LONG else FEWER_KILLS

# A Pulsar transaction lives for at least four times this. So none can expire while we wait for a
# recovery, and one that depended on an expiry would fail the test instead of slowing it.
BROKER_TIMEOUT = round(PATIENCE * 2 / 3)
NO_EXPIRY = {"fsync": "on", "pulsar.broker_timeout": f"{BROKER_TIMEOUT}s"}


@pytest.mark.parametrize(
    ("partitions", "expected"),
    [
        (["abcd"], Faults()),
        (["dabc"], Faults()),
        (["c", "abd"], Faults()),
        (["abd"], Faults(lost=1)),
        ([], Faults(lost=4)),
        (["abcda"], Faults(duplicated=1)),
        (["abcd", "dd"], Faults(duplicated=2)),
        (["abxcd"], Faults(phantom=1)),
        (["acbd"], Faults(reordered=1)),
        (["d", "cab"], Faults(reordered=2)),
        (["cxaad"], Faults(lost=1, duplicated=1, phantom=1, reordered=1)),
    ],
)
def test_the_comparison_counts_each_fault(partitions, expected):
    assert compare("abcd", ["abc", "d"], partitions) == expected


@pytest.fixture
def routes(new_source, new_topic):
    return [(new_source(0), new_topic(2)), (new_source(3), new_topic(0))]


def run_kills(trial, db, broker, count):
    trial.run_kills(schedule(count, SEED), lambda victim: strike(victim, db, broker))


def endings_of(trial):
    """Those that occurred, but for conflicts, which depend on the timing."""
    return set(+trial.workload.endings()) - {"conflicts"}


@pytest.mark.timeout(300 + 60 * KILLS)
@pytest.mark.private_broker
@pytest.mark.private_cluster(NO_EXPIRY)
@pytest.mark.parametrize(
    ("acks", "count"),
    [
        pytest.param("plain", KILLS, id="plain"),
        pytest.param(
            "pending",
            FEWER_KILLS,
            id="pending",
            marks=[pytest.mark.transactional_acks, pytest.mark.long],
        ),
    ],
)
def test_transactional_delivery(broker, db, routes, capsys, acks, count):
    """With plain acknowledgements, no Pulsar transaction holds any, and so no stage does."""
    with Trial(db, broker, routes, capsys, stages_acks=acks == "pending") as trial:
        trial.say(f"transactional delivery, with {acks} acknowledgements")
        run_kills(trial, db, broker, count)
        trial.drain()
        trial.judge()
    assert audit(db, broker, routes) == Faults()
    with_acks = {"stages with acknowledgements"} if acks == "pending" else set()
    assert endings_of(trial) == {"rollbacks", "savepoints", "stages", *with_acks}


@pytest.mark.timeout(300 + 60 * KILLS)
@pytest.mark.private_broker(NO_TRANSACTIONS | NO_RETENTION)
@pytest.mark.private_cluster({"fsync": "on"})
@pytest.mark.parametrize("server_options", [{"delivery": "direct"}], ids=["default_broker"])
def test_direct_delivery(broker, db, routes, capsys):
    with Trial(db, broker, routes, capsys) as trial:
        trial.say("direct delivery")
        run_kills(trial, db, broker, KILLS)
        trial.drain()
        trial.judge()
        trial.check_pins(expected=True)
        trial.check_trimming()
    assert endings_of(trial) == {"rollbacks", "savepoints", "refused stages"}


@pytest.mark.long
@pytest.mark.timeout(300 + 60 * KILLS)
@pytest.mark.private_broker
@pytest.mark.private_cluster({"fsync": "on"})
@pytest.mark.parametrize("server_options", [{"delivery": "transactional"}], ids=["every_second"])
def test_changing_the_mode(broker, db, routes, capsys):
    """It needs the default pulsar.broker_timeout.

    A direct recovery waits that long, at each attempt, behind a transaction that a crash left open.
    """
    with Trial(db, broker, routes, capsys) as trial:
        wait_until(lambda: "stages" in endings_of(trial), "the load to stage")
        with ModeChanges(SEED, db) as changes:
            run_kills(trial, db, broker, KILLS_AMID_CHANGES)
        trial.say(f"changes of the mode: {dict(changes.done)}")
        set_delivery(db, "direct")
        wait_until(lambda: "refused stages" in endings_of(trial), "a stage to be refused")
        trial.drain()
        trial.judge()
        assert audit(db, broker, routes) == Faults()
        trial.check_pins(expected=True)
    assert endings_of(trial) == {"rollbacks", "savepoints", "stages", "refused stages"}


@pytest.mark.timeout(600 + SECONDS_OF_UNLOADS)
@pytest.mark.private_broker
@pytest.mark.private_cluster
def test_unloads_and_kills_do_not_hang_a_default_broker(broker, db, routes, capsys):
    """With acknowledgements inside the deliveries, they can."""
    dice, n_kills = random.Random(f"{SEED} pauses"), 0
    deck = ["partition"] * 3 + ["namespace"]

    with Trial(db, broker, routes, capsys) as trial:
        wait_for_consumers(db, trial.workload)
        with Unloads(SEED, broker, [*trial.partitions, db.witness_topic()], deck) as unloads:
            end = time.monotonic() + SECONDS_OF_UNLOADS
            while time.monotonic() < end:
                time.sleep(dice.uniform(1, 4))
                strike("relay", db, broker)
                n_kills += 1
                trial.workload.check()
        calm = time.monotonic()
        trial.wait_for_flow()
        seconds = time.monotonic() - calm
        trial.say(f"{n_kills} kills, unloads: {dict(unloads.done)}; flowing after {seconds:.1f} s")
        trial.drain()
        trial.judge()
    assert audit(db, broker, routes) == Faults()
