"""Pruning the inbox, noticing a cursor that went back past it, and seek."""

from datetime import datetime, timedelta, timezone

import psycopg
import pytest

import expect
from rig.judge import Outgoing
from rig.waiting import wait_until
from topics import Source, numbered, texts

quick_pruning = pytest.mark.private_cluster({"pulsar.inbox_retention": "1s"})


def claims(sql):
    return sql.value("SELECT count(*) FROM pulsar.inbox")


def wait_until_rewound(sql, source):
    def refusal():
        try:
            assert sql.poll(source.subscription, 10) == []
        except psycopg.Error as error:
            return error
        return None

    error = wait_until(refusal, "txn_receive to refuse")
    assert error.sqlstate == expect.NOT_IN_PREREQUISITE_STATE
    assert "rewound" in str(error)


@quick_pruning
@pytest.mark.parametrize(("partitions", "batch_size"), [(0, None), (3, 4)])
def test_claims_are_pruned_and_their_ids_still_conflict(sql, new_source, partitions, batch_size):
    source = new_source(partitions)
    messages = [Outgoing(number.encode(), key=number) for number in numbered(24)]
    source.topic.publish(messages, batch_size=batch_size)
    taken = source.take(sql, 24)
    wait_until(lambda: claims(sql) == 0, "the claims to be pruned")
    for message in taken:
        with expect.raises(expect.TRANSACTION_CONFLICT):
            sql.ack(message)
    source.topic.publish(["later"])
    assert source.remaining(sql) == ["later"]


@quick_pruning
def test_claims_stay_until_the_broker_has_passed_them(db, sql, new_source):
    source = new_source()
    source.topic.publish(["pruned", "held", "kept"])
    source.take(sql)
    holder = db.connect()
    with holder.transaction():
        held = holder.receive(source.subscription)
        assert texts(source.take(sql)) == ["kept"]

        # A later claim elsewhere comes and goes, so ours has had the time to.
        clock = new_source()
        clock.topic.publish(["tick"])
        clock.take(sql)
        wait_until(lambda: claims(sql) <= 1, "the other claims to be pruned")
        source.topic.admin.unload(source.topic.name)
        assert claims(sql) == 1
        holder.ack(*held)
    wait_until(lambda: claims(sql) == 0, "all claims to be pruned")
    assert source.remaining(sql) == []


@quick_pruning
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_an_old_snapshot_cannot_acknowledge_a_pruned_message(db, sql, source, isolation):
    source.topic.publish(["a"])
    late = db.connect()
    late.execute(f"BEGIN ISOLATION LEVEL {isolation}")
    assert claims(late) == 0
    taken = source.take(sql)
    wait_until(lambda: claims(sql) == 0, "the claim to be pruned")
    with expect.raises(expect.TRANSACTION_CONFLICT):
        late.ack(*taken)


@quick_pruning
@pytest.mark.parametrize(
    "change", ["SELECT pulsar.seek('s', '2000-01-01')", "DROP SERVER other"], ids=["seek", "drop"]
)
def test_pruning_does_not_wait_for_an_open_change(broker, db, sql, new_source, topic, change):
    db.add_server(broker.service_url, "other")
    sql.call("create_subscription", "s", topic.name, server="other")
    source, clock = Source(topic, "s"), new_source()
    source.topic.publish(["leaves a floor", "is due for pruning"])
    source.take(sql)
    wait_until(lambda: claims(sql) == 0, "the claim to be pruned")
    relay, changer = db.relay_pid(), db.connect()
    with changer.transaction(rollback=True):
        source.take(sql)
        db.wait_for_delivery()
        changer.execute(change)
        for tick in numbered(2):  # By then ours has had the time to go.
            clock.topic.publish([tick])
            clock.take(sql)
            wait_until(lambda: claims(sql) <= 1, "a later claim to be pruned")
    wait_until(lambda: claims(sql) == 0, "all claims to be pruned")
    assert db.relay_pid() == relay


def test_a_cursor_reset_within_the_retention_repeats_nothing(broker, db, sql, source):
    source.topic.publish(numbered(5))
    source.take(sql, 5)
    source.wait_until_empty()
    broker.admin.rewind(source.topic.name, source.subscription)
    assert source.remaining(sql) == []
    assert db.status().suppressed_redeliveries >= 5


@quick_pruning
def test_a_cursor_reset_past_the_inbox_stops_receiving_until_seek(broker, db, sql, source):
    source.topic.publish(numbered(5))
    source.take(sql, 5)
    wait_until(lambda: claims(sql) == 0, "the claims to be pruned")
    broker.admin.rewind(source.topic.name, source.subscription)
    wait_until_rewound(sql, source)
    wait_until(lambda: "rewound" in (db.status().last_error or ""), "the status to say so")
    db.restart_relay()
    wait_until_rewound(sql, source)

    sql.call("seek", source.subscription, "-infinity")
    assert source.remaining(sql) == numbered(5)
    assert db.status().last_error is None


@pytest.mark.parametrize("partitions", [0, 3])
def test_seek_replays_from_a_time_under_new_ids(sql, new_source, partitions):
    source = new_source(partitions)
    source.topic.publish([Outgoing(n.encode(), key=n) for n in numbered(9)])
    since = max(m.publish_time for m in source.take(sql, 9)) + timedelta(milliseconds=1)
    wait_until(lambda: datetime.now(timezone.utc) > since, "the next millisecond")
    source.topic.publish([Outgoing(n.encode(), key=n) for n in numbered(9, start=10)])
    before = source.take(sql, 9)

    sql.call("seek", source.subscription, since)
    after = source.take(sql, 9)
    assert sorted(texts(after)) == numbered(9, start=10)
    assert not {m.id for m in before} & {m.id for m in after}
    assert source.remaining(sql) == []


def test_seek_skips_forward(sql, source):
    source.topic.publish(["skipped"])
    with sql.transaction(rollback=True):
        (message,) = sql.receive(source.subscription)
    since = message.publish_time + timedelta(milliseconds=1)
    wait_until(lambda: datetime.now(timezone.utc) > since, "the next millisecond")
    sql.call("seek", source.subscription, since)
    assert source.remaining(sql) == []


def test_seek_takes_effect_at_commit(db, sql, source):
    source.topic.publish(["a"])
    source.take(sql)
    source.wait_until_empty()
    with sql.transaction(rollback=True):
        sql.call("seek", source.subscription, "-infinity")
    assert source.remaining(sql) == []

    sql.call("pause")
    sql.call("seek", source.subscription, "-infinity")
    db.restart_relay()
    sql.call("resume")
    assert source.remaining(sql) == ["a"]

    # It happens once, and not at each start.
    db.restart_relay()
    source.topic.admin.unload(source.topic.name)
    assert source.remaining(sql) == []
    assert db.status().suppressed_redeliveries == 0


def test_an_acknowledgement_from_before_a_seek_does_not_touch_the_replay(db, sql, source, topic):
    source.topic.publish(["a"])
    with sql.transaction():
        (message,) = sql.receive(source.subscription)
        db.connect().call("pause")
        sql.ack(message)
        sql.send(topic.name, "result of a")
    sql.call("seek", source.subscription, "-infinity")
    sql.call("resume")
    assert texts(topic.delivered(db)) == ["result of a"]
    with expect.raises(expect.UNDEFINED_OBJECT):
        sql.ack(message)
    assert source.remaining(sql) == ["a"]


def test_an_array_may_be_long_and_repeat_its_ids(sql, source):
    source.topic.publish(numbered(250), batch_size=50)
    with sql.transaction():
        messages = sql.receive(source.subscription, 250)
        sql.ack(*messages, *messages[::7])
    assert sql.value("SELECT count(*) FROM pulsar.inbox") == 250
    assert source.remaining(sql) == []
