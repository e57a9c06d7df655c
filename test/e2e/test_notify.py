"""A subscription's channel is notified when messages are waiting, and not much more often."""

import time

import pytest

from rig.judge import Outgoing
from rig.waiting import PATIENCE, wait_until
from test_consumers import wait_for
from test_patterns import keyed, take
from topics import Source, numbered, texts

REPEAT_SECONDS = 5


class Channel:
    def __init__(self, db):
        self._session = db.connect()
        self._session.execute('LISTEN "Work"')

    def within(self, seconds):
        return [n.payload for n in self._session.connection.notifies(timeout=seconds)]

    def wait(self):
        arrived = list(self._session.connection.notifies(timeout=PATIENCE, stop_after=1))
        assert {n.payload for n in arrived} == {"s"}


@pytest.fixture
def channel(db, sql, topic):
    sql.call("subscribe", "s", topic.name, notify="Work")
    return Channel(db)


@pytest.mark.both_modes
def test_a_listener_that_drains_is_woken_for_each_message_and_for_no_other_reason(
    sql, topic, channel
):
    assert sql.rows("SELECT notify, compacted FROM pulsar.subscriptions") == [("Work", False)]
    for payload in numbered(5):
        sql.send(topic.name, payload)
        channel.wait()
        with sql.transaction():
            messages = sql.poll("s", 10, "0")
            sql.ack(*messages)
        assert texts(messages) == [payload]
    Source(topic, "s").wait_until_empty()
    assert channel.within(0.3) == []


def test_many_messages_are_one_notification_which_is_repeated(db, sql, topic, channel):
    began = time.monotonic()
    topic.publish(numbered(2000))
    wait_for(sql, "unacknowledged = 2000")
    channel.wait()
    assert len(channel.within(0.2)) <= (time.monotonic() - began) / REPEAT_SECONDS
    Channel(db).wait()


def test_a_message_that_becomes_free_wakes_a_listener(db, sql, topic, channel):
    other = db.connect()
    with other.transaction():
        topic.publish(keyed("k", ["first"]))
        channel.wait()
        held = other.receive("s")
        channel.within(0.1)
        topic.publish(keyed("k", ["second"]))
        wait_for(sql, "unacknowledged = 2")
        assert channel.within(0.3) == []
        other.ack(*held)
    channel.wait()

    with sql.transaction(rollback=True):
        assert texts(sql.poll("s", 10, "0")) == ["second"]
        channel.within(0.1)
    channel.wait()

    with sql.transaction():
        (message,) = sql.poll("s", 10, "0")
        channel.within(0.1)
        sql.call("txn_nack", message.id, delay="300ms")
    channel.wait()
    assert texts(sql.poll("s", 10, "0")) == ["second"]


def test_a_failing_key_that_fills_the_queue_hides_no_other(sql, topic, channel):
    topic.publish(keyed("bad", ["first"]))
    with sql.transaction():
        sql.call("txn_nack", sql.receive("s")[0].id, delay="1h")
    channel.within(0.1)
    topic.publish([*keyed("bad", numbered(12_000)), Outgoing(b"good", "good")], batch_size=100)
    channel.wait()
    assert texts(sql.poll("s", 10, "0")) == ["good"]


def test_the_channel_is_kept_changed_and_removed(db, sql, topic):
    channel = Channel(db)
    sql.call("create_subscription", "s", topic.name)
    topic.publish(["m"])
    wait_for(sql, "unacknowledged = 1")
    sql.call("subscribe", "s", topic.name, notify="Work")
    channel.wait()

    sql.call("create_subscription", "s", topic.name, max_attempts=9)
    db.restart_relay()
    channel.within(0)
    channel.wait()

    sql.call("subscribe", "s", topic.name)
    take(sql, 1)
    channel.within(0.1)
    topic.publish(["unannounced"])
    wait_for(sql, "unacknowledged = 1")
    assert channel.within(0.3) == []


@pytest.mark.private_cluster
def test_a_stuck_notifier_holds_up_neither_the_relay_nor_for_good(cluster, db, sql, topic, channel):
    """A commit that waits for a standby keeps the lock that all notifiers need."""
    relay, stuck = db.relay_pid(), db.connect()
    sql.execute("CREATE TABLE t ()")
    wait_for(sql, "state = 'running'")
    cluster.configure({"synchronous_standby_names": "absent"})
    stuck.connection.pgconn.send_query(b"INSERT INTO t DEFAULT VALUES; NOTIFY other")
    waits = "SELECT wait_event FROM pg_stat_activity WHERE pid = %s"
    wait_until(lambda: sql.value(waits, stuck.pid) == "SyncRep", "the commit to wait")

    topic.publish(["m"])
    wait_until(lambda: sql.value(waits, relay) == "object", "the relay to try")
    assert channel.within(2.5) == []
    cluster.configure({"synchronous_standby_names": ""})
    channel.wait()
    assert db.relay_pid() == relay
