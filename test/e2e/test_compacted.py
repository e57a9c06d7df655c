"""Subscriptions that read the compacted view."""

from datetime import datetime, timezone

import pytest

from rig.judge import Outgoing
from rig.waiting import wait_until
from test_consumers import wait_for
from test_patterns import Family, assert_nothing_else, quick_pruning, take
from topics import Source, numbered, texts

KEYS = 30
VIEW = [f"new {n}" for n in range(KEYS) if n != 7]


def compact(topic):
    path = f"{topic.name.replace('://', '/')}/compaction"
    topic.admin.request("PUT", path)
    wait_until(lambda: topic.admin.request("GET", path)["status"] == "SUCCESS", "the compaction")


def fill(topic, batch_size=None):
    """Leaves VIEW, with gaps between its entries, or within them."""
    messages = [
        Outgoing(f"{age} {n}".encode(), key=str(n)) for n in range(KEYS) for age in ["old", "new"]
    ]
    topic.publish(messages[:20], batch_size=batch_size)
    topic.publish([Outgoing(b"", key="7")], batch_size=2)  # Pulsar 4.0.7 keeps an unbatched one.
    topic.publish(messages[20:], batch_size=batch_size)
    compact(topic)


def trim(topic):
    """Until only the view has the messages."""
    path = topic.name.replace("://", "/")

    def is_trimmed():
        topic.admin.request("POST", f"{path}/trim")
        # The internal statistics wait for the view's ledger, on a thread that opening it may need.
        return topic.stats()["storageSize"] == 0

    nothing = {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0}
    topic.admin.request("POST", f"{path}/retention", nothing)
    topic.admin.unload(topic.name)
    wait_until(is_trimmed, "the ledgers to be trimmed")
    wait_until(lambda: topic.admin.has_loaded(topic.name), "the transaction buffer")


@pytest.fixture
def topic(broker, judge):
    """Compaction overlooks what is published before the transaction buffer has recovered."""
    created = Family(broker.admin, judge).create("a")
    wait_until(lambda: broker.admin.has_loaded(created.name), "the transaction buffer")
    return created


@pytest.mark.both_modes
@pytest.mark.parametrize("batch_size", [None, 7])
def test_the_view_comes_first_and_leaves_no_backlog(sql, topic, batch_size):
    fill(topic, batch_size)
    sql.call("subscribe", "s", topic.name, compacted=True)
    for payload in ["newer", "newest"]:
        sql.send(topic.name, payload, key="0")
    assert texts(take(sql, len(VIEW) + 2)) == [*VIEW, "newer", "newest"]
    Source(topic, "s").wait_until_empty()
    assert sql.value("SELECT type FROM pulsar.subscriptions") == "failover"


@quick_pruning
def test_a_trimmed_view_is_read_once_whatever_interrupts_it(db, sql, topic):
    fill(topic)
    trim(topic)
    topic.publish(["live"])
    sql.call("subscribe", "s", topic.name, compacted=True, type="exclusive")

    # The last message is acknowledged first, which takes the broker's cursor past all the others.
    with sql.transaction():
        *_, live = sql.receive("s", len(VIEW) + 1)
        sql.ack(live)
    db.wait_for_delivery()
    applied = []
    for interrupt in [db.restart_relay, lambda: topic.admin.unload(topic.name), db.restart_relay]:
        applied += texts(take(sql, 5))
        claims = "SELECT count(*) FROM pulsar.inbox"
        wait_until(lambda query=claims: sql.value(query) == 1, "the earlier claims to be pruned")
        interrupt()
        wait_for(sql, "state = 'running'")
    applied += texts(take(sql, len(VIEW) - len(applied)))
    assert applied == VIEW

    # A broker that loads the topic with its cursor before a ledger sends all of the view again.
    Source(topic, "s").wait_until_empty()
    compact(topic)
    trim(topic)
    topic.admin.unload(topic.name)
    db.restart_relay()
    wait_for(sql, "state = 'running'")
    assert_nothing_else(sql, topic)


def test_latest_and_seek(db, sql, topic):
    fill(topic)
    trim(topic)
    sql.call("subscribe", "s", topic.name, compacted=True, start="latest")
    assert sql.poll("s", 1, "2s") == []
    sql.call("seek", "s", "-infinity")
    assert texts(take(sql, len(VIEW))) == VIEW
    sql.call("seek", "s", datetime.now(timezone.utc))
    wait_for(sql, "state = 'running'")
    db.restart_relay()
    assert_nothing_else(sql, topic)


@pytest.mark.transactional_acks
def test_a_pattern_with_transactional_acks_is_dropped_and_resumed(sql, topic, new_topic):
    fill(topic)
    trim(topic)
    options = {"pattern": f"{topic.name}*", "compacted": True}
    sql.call("subscribe", "s", **options)
    with sql.transaction():
        messages = sql.receive("s", 10)
        sql.ack(*messages)
        txn_id = sql.send(new_topic().name, "forwarded")
    sql.call("txn_wait", txn_id)
    sql.call("drop_subscription", "s")
    Source(topic, "s").wait_until_unattended()
    sql.call("subscribe", "s", **options)
    assert texts(messages + take(sql, len(VIEW) - 10)) == VIEW
    assert_nothing_else(sql, topic)
    Source(topic, "s").wait_until_empty()


def test_a_pattern_starts_at_latest_in_a_migration(broker, new_database, topic):
    """The relay starts such a subscription over at the commit."""
    fill(topic)
    sql = new_database().connect()
    with sql.transaction():
        sql.execute(f"""
            CREATE EXTENSION pg_pulsar;
            CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar
                OPTIONS (service_url '{broker.service_url}')""")
        sql.call("subscribe", "s", pattern=f"{topic.name}*", compacted=True, start="latest")
    assert_nothing_else(sql, topic)

    sql.call("drop_subscription", "s", unsubscribe=True)
    wait_until(lambda: not sql.rows("TABLE pulsar.subscription_catalog"), "the unsubscribing")
    for table in ["matches", "options", "positions"]:
        assert sql.rows(f"TABLE pulsar.subscription_{table}") == []


def test_a_message_that_waits_is_not_passed(db, sql, topic):
    topic.publish([Outgoing(n.encode(), key=n) for n in numbered(5)])
    sql.call("subscribe", "s", topic.name, compacted=True)
    with sql.transaction():
        first, waiting, *others = sql.receive("s", 5)
        sql.ack(first, *others)
        sql.call("txn_nack", waiting.id, delay="1h")
    stored = "SELECT entry = 1 FROM pulsar.subscription_positions"
    wait_until(lambda: sql.column(stored) == [True], "the progress to be stored")
    db.restart_relay()
    assert texts(take(sql, 1)) == ["1"]
    assert_nothing_else(sql, topic)


@quick_pruning
def test_a_subscription_whose_claims_are_pruned_can_become_compacted(sql, topic):
    topic.admin.subscribe(topic.name, "keeps")
    sql.call("subscribe", "s", topic.name, type="failover")
    for number in numbered(3):
        topic.publish([Outgoing(number.encode(), key=number)])
        take(sql, 1)
        wait_until(lambda: sql.value("SELECT count(*) FROM pulsar.inbox") <= 1, "pruning")
    assert sql.rows("TABLE pulsar.inbox_floors") != []
    compact(topic)
    sql.call("drop_subscription", "s")
    sql.call("subscribe", "s", topic.name, compacted=True)
    topic.publish([Outgoing(b"later", key="0")])
    assert texts(take(sql, 1)) == ["later"]
