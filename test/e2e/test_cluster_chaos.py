"""The trial of test_chaos.py on two brokers, whose topics keep moving.

They have default threads, and the relay's login may only produce and consume. A commit that skips a
moving topic can be repaired only while the broker keeps the evidence. So with Pulsar's default of
no retention the server has pins, and without pins the brokers have retention.
PG_PULSAR_CLUSTER_KILLS sets the number of kills, and adds the run without pins.
"""

import os
import random
from contextlib import closing

import pytest

from chaos.background import NAMESPACE, Unloads
from chaos.kills import schedule, strike
from chaos.trial import NO_RETENTION, NO_TRANSACTIONS, SEED, Trial
from logins import set_login
from rig.admin import COORDINATOR_TOPIC
from rig.broker_cluster import BrokerCluster
from rig.judge import Judge
from rig.secure_broker import ADMIN, APP, Logins
from rig.waiting import PATIENCE

FEW_VICTIMS = ["backend", "relay", "cluster", "broker"]

# It takes the other broker ten seconds to take over, so only a tenth of a long run waits for that.
MANY_VICTIMS = [
    *["backend", "relay", "relay", "relay", "relay", "postmaster"] * 3,
    *["backend", "relay", "cluster"] * 3,
    *["broker", "broker and relay", "relay, as a broker shuts down"],
]

KILLS = int(os.environ.get("PG_PULSAR_CLUSTER_KILLS") or len(FEW_VICTIMS))
VICTIMS = MANY_VICTIMS if len(MANY_VICTIMS) <= KILLS else FEW_VICTIMS

RUNS = {"direct": ("direct", True), "with_pins": ("transactional", True)}
if os.environ.get("PG_PULSAR_CLUSTER_KILLS"):
    RUNS["with_retention"] = ("transactional", False)

# Only a partition that is unloaded by itself stays on its broker.
UNLOADS = ["partition"] * 3 + ["bundle"] * 5 + ["namespace"]

LOGINS = Logins()

# A skipped topic waits until the coordinator's older transactions have ended. Nobody can abort one
# that a relay began just before it was killed, and a stage's expires after this long.
LONGEST_TTL_SECONDS = 90


@pytest.fixture
def broker(mode, is_pinned):
    """The other fixtures then lead to the cluster."""
    settings = (NO_RETENTION if is_pinned else {}) | (NO_TRANSACTIONS if mode == "direct" else {})
    with BrokerCluster(settings=settings, logins=LOGINS) as started:
        started.admin.grant(NAMESPACE, APP)
        if mode == "transactional":
            started.admin.grant("pulsar/system", APP)
        yield started


@pytest.fixture
def judge(broker):
    with closing(Judge(broker.service_url, LOGINS.token(ADMIN))) as opened:
        yield opened


@pytest.fixture
def db(broker, new_database, mode, is_pinned):
    database = new_database()
    database.add_server(broker.service_url, delivery=mode, pin=str(is_pinned))
    set_login(database.connect(), token=LOGINS.token(APP))
    return database


def strike_cluster(victim, db, broker, topic):
    """A broker's blow falls on the owner of `topic`, and lasts until the other may take over."""
    if "broker" not in victim:
        strike(victim, db, broker)
        return
    broker.wait_until_whole()
    member = broker.owner(topic)
    if "shuts down" in victim:
        member.begin_to_stop()
    else:
        member.kill()
    if "relay" in victim:
        strike("relay", db, broker)
    broker.relaunch(member)


@pytest.mark.long
@pytest.mark.timeout(600 + 60 * KILLS)
@pytest.mark.xdist_group("cluster_chaos")  # One cluster at a time is all that two cores can run.
@pytest.mark.private_broker
@pytest.mark.private_cluster
@pytest.mark.parametrize(("mode", "is_pinned"), RUNS.values(), ids=RUNS)
def test_chaos_on_a_cluster(broker, db, new_source, new_topic, capsys, mode, is_pinned):
    routes = [(new_source(0), new_topic(2)), (new_source(3), new_topic(0))]
    vital, deck, dice = [db.witness_topic()], UNLOADS, random.Random(f"{SEED} brokers")
    patience = PATIENCE
    if mode == "transactional":
        vital, deck = [*vital, f"{COORDINATOR_TOPIC}-partition-0"], [*deck, "coordinators"]
        patience += LONGEST_TTL_SECONDS

    with Trial(db, broker, routes, capsys, token=LOGINS.token(APP), patience=patience) as trial:
        with Unloads(SEED, broker, [*trial.partitions, db.witness_topic()], deck) as unloads:
            trial.run_kills(
                schedule(KILLS, SEED, VICTIMS),
                lambda victim: strike_cluster(victim, db, broker, dice.choice(vital)),
            )
        trial.say(
            f"{mode} delivery on a cluster, pinned: {is_pinned}; unloads: {dict(unloads.done)}"
        )
        broker.wait_until_whole()
        trial.drain()
        trial.judge()
        trial.check_pins(expected=is_pinned)
        if is_pinned:
            trial.check_trimming()
