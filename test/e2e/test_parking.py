"""A failing key holds up only itself: its messages wait in the database, in order.

PG_PULSAR_LARGE=1 puts 200,000 behind it.
"""

from datetime import datetime, timedelta, timezone

import pytest

import expect
from rig.judge import Outgoing
from rig.sanitizers import sanitizing
from rig.waiting import wait_until
from test_consumers import define_handler, wait_for
from test_memory import LARGE, MB, peak_memory
from topics import Source, numbered, texts

# The broker stops at 50,000 unacknowledged messages, and so does the relay's queue.
BEHIND = 200_000 if LARGE else 60_000
SOME = 1500
FAIL_UNTIL_MENDED = """
    IF m.key LIKE 'bad%' AND NOT EXISTS (TABLE mended) THEN RAISE 'no good'; END IF;"""


def send(sql, source, key, count, start=0, width=1):
    """The key is an SQL expression of the message's number `n`."""
    sql.execute(f"""
        SELECT count(pulsar.txn_send(
            '{source.topic.name}', rpad(n::text, greatest({width}, length(n::text))), key => {key}))
        FROM generate_series({start}, {start + count - 1}) n""")


def start_consumer(sql, source, **options):
    sql.execute("CREATE TABLE mended ()")
    define_handler(sql, FAIL_UNTIL_MENDED)
    sql.call("create_consumer", source.subscription, "handle", **options)


def mend(sql):
    sql.execute("INSERT INTO mended DEFAULT VALUES")


def wait_until_applied(sql, count):
    wait_until(lambda: sql.value("SELECT count(*) FROM applied") >= count, f"{count} messages")


def applied(sql, key):
    return sql.column("SELECT body::integer FROM applied WHERE key = %s ORDER BY n", key)


def park(sql, source, count=SOME):
    """Gives the first message back for an hour, and returns it once all are parked."""
    with sql.transaction():
        (first,) = sql.receive(source.subscription)
        sql.call("txn_nack", first.id, delay="1h", reason="no good")

    def all_parked():
        assert sql.poll(source.subscription, 1) == []
        return sql.value("SELECT parked FROM pulsar.subscriptions") == count

    wait_until(all_parked, "the key to be parked")
    return first


def everything(sql, source):
    """Receives and acknowledges until neither the broker nor the database has any left."""
    received = source.remaining(sql)

    def none_parked():
        with sql.transaction():
            messages = sql.poll(source.subscription, 1000)
            sql.ack(*messages)
        received.extend(texts(messages))
        return sql.value("SELECT parked + unacknowledged FROM pulsar.subscriptions") == 0

    wait_until(none_parked, "the parked messages")
    return received


@pytest.fixture
def parked(sql, source):
    """The first of SOME messages of one key, all of which are parked."""
    source.topic.publish([Outgoing(n.encode(), key="bad") for n in numbered(SOME)], batch_size=100)
    wait_for(sql, f"unacknowledged = {SOME}")
    first = park(sql, source)
    source.wait_until_empty()
    return first


@pytest.mark.private_cluster(shared_buffers="2MB", wal_buffers="1MB")
def test_others_flow_and_the_key_keeps_its_order_through_crashes(cluster, db, sql, new_source):
    source = new_source(retry_delay="10ms")
    start_consumer(sql, source, workers=3, batch_size=500)
    send(sql, source, "'bad'", BEHIND)
    send(sql, source, "'good'", 10)
    wait_for(sql, "parked > 0")
    cluster.kill()
    cluster.start()

    sql = db.connect()
    wait_until_applied(sql, 10)
    view = wait_for(sql, f"unacknowledged = {BEHIND} AND last_error = 'no good'")
    assert view.state == "running"
    wait_for(sql, f"parked > {BEHIND - 1000}")
    assert view.lag > timedelta(0)
    print(f"{peak_memory(db.relay_pid()) / MB:.0f} MB")

    mend(sql)
    db.restart_relay()  # Which ends the delay.
    wait_until_applied(sql, 2000)
    send(sql, source, "'bad'", 100, start=BEHIND)
    cluster.kill()
    cluster.start()

    sql = db.connect()
    wait_until_applied(sql, BEHIND + 110)
    wait_for(sql, "unacknowledged = 0 AND parked = 0")
    source.wait_until_empty()
    assert applied(sql, "bad") == list(range(BEHIND + 100))
    assert applied(sql, "good") == list(range(10))


@pytest.mark.private_cluster(shared_buffers="2MB", wal_buffers="1MB")
def test_large_messages_pass_through_little_memory(db, sql, source):
    count = 200
    start_consumer(sql, source, batch_size=1)
    source.topic.publish([Outgoing(b"%*d" % (MB, n), key="bad") for n in range(count)])
    source.topic.publish([Outgoing(b"0", key="good")])
    wait_until_applied(sql, 1)
    relay = db.relay_pid()
    print(f"{peak_memory(relay) / MB:.0f} MB")
    assert sanitizing() or peak_memory(relay) < count * MB * 0.6

    define_handler(sql, "body := trim(body);")
    db.restart_relay()
    wait_until_applied(sql, count + 1)
    assert applied(sql, "bad") == list(range(count))
    assert sanitizing() or peak_memory(db.relay_pid()) < count * MB * 0.6


@pytest.mark.both_modes
def test_keys_that_fail_now_and_then_keep_their_order(sql, new_source):
    source, count = new_source(3, retry_delay="100ms"), 12_000
    define_handler(
        sql, "IF body::integer % 997 = 0 AND m.attempt < 3 THEN RAISE 'not yet'; END IF;"
    )
    send(sql, source, "(n / 10 % 4)::text", count)
    wait_for(sql, "unacknowledged >= 5000")
    sql.call("create_consumer", source.subscription, "handle", workers=3)
    wait_until_applied(sql, count)
    wait_for(sql, "unacknowledged = 0 AND parked = 0")
    for key in range(4):
        assert applied(sql, str(key)) == [n for n in range(count) if n // 10 % 4 == key]
    assert sql.value("SELECT pg_relation_size('pulsar.parked_store')") > 0


def test_a_parked_message_keeps_its_id_and_its_delay(db, sql, source, parked):
    source.topic.publish([Outgoing(b"later", key="bad"), Outgoing(b"other", key="good")])
    assert texts(source.take(sql)) == ["other"]
    assert sql.value("SELECT last_error FROM pulsar.subscriptions") == "no good"

    sql.call("txn_nack", parked.id, delay="0")
    with sql.transaction(rollback=True):
        assert sql.receive(source.subscription) == [parked._replace(attempt=2)]
    db.restart_relay()
    sql.ack(parked)
    assert texts(source.take(sql, SOME)) == [*numbered(SOME - 1, start=1), "later"]
    wait_for(sql, "parked = 0")
    with expect.raises(expect.TRANSACTION_CONFLICT):
        sql.ack(parked)


def test_the_next_relay_deletes_those_that_are_applied(db, sql, source, parked):
    sql.call("pause")
    db.restart_relay()
    sql.ack(parked)
    sql.call("resume")
    wait_for(sql, f"parked = {SOME - 1}")


def test_what_the_broker_sends_again_is_not_repeated(broker, db, sql, source, parked):
    broker.admin.rewind(source.topic.name, source.subscription)
    db.restart_relay()
    assert everything(sql, source) == numbered(SOME)


@pytest.mark.private_cluster({"pulsar.inbox_retention": "1s"})
def test_claims_are_pruned_only_up_to_a_parked_message(db, sql, source, parked, new_source):
    source.topic.publish([Outgoing(b"other", key="good")])
    source.take(sql)
    clock = new_source()
    for tick in numbered(2):
        clock.topic.publish([tick])
        clock.take(sql)
        wait_until(lambda: sql.value("SELECT count(*) FROM pulsar.inbox") <= 1, "pruning")
    db.restart_relay()
    assert texts(source.take(sql, SOME)) == numbered(SOME)
    wait_until(lambda: not sql.rows("TABLE pulsar.inbox"), "all claims to be pruned")


def test_a_parked_message_can_become_a_dead_letter(sql, source, parked):
    sql.call("create_subscription", source.subscription, source.topic.name, max_attempts=1)
    sql.call("txn_nack", parked.id, reason="no good")
    assert texts(source.take(sql, SOME - 1)) == numbered(SOME - 1, start=1)
    wait_for(sql, "parked = 0")
    assert sql.rows("SELECT id, error FROM pulsar.dead_letters") == [(parked.id, "no good")]


@pytest.mark.private_cluster({"pulsar.max_parked": "100kB"})
def test_the_view_says_when_the_limit_is_reached(cluster, sql, source):
    start_consumer(sql, source)
    send(sql, source, "'bad'", 3000)
    view = wait_for(sql, "parked > 0 AND last_error LIKE '%max_parked%no good'")
    assert view.parked < 500
    cluster.configure({"pulsar.max_parked": "1GB"})
    wait_for(sql, "parked > 1000 AND last_error = 'no good'")


def test_they_outlast_their_subscription_but_not_their_server(db, sql, source, parked):
    sql.call("drop_subscription", source.subscription)
    sql.execute("GRANT USAGE ON FOREIGN SERVER pulsar TO pg_monitor; SET ROLE pg_monitor")
    with expect.raises("42501") as caught:
        sql.call("create_subscription", source.subscription, source.topic.name)
    assert "parked" in caught.value.diag.message_detail
    sql.execute("RESET ROLE")

    source.wait_until_unattended()
    sql.call("create_subscription", source.subscription, source.topic.name)
    assert texts(source.take(sql, 10)) == numbered(10)
    db.wait_for_delivery()
    sql.execute("DROP SERVER pulsar")
    assert sql.warnings == [expect.DEPENDENT_OBJECTS_STILL_EXIST]
    assert sql.rows("TABLE pulsar.parked_store") == []


def test_they_are_dumped(db, sql, source, parked, new_database):
    copy = new_database()
    copy.restore(db.dump())
    sql.call("pause")
    session = copy.connect()
    session.call("take_over")
    assert everything(session, source) == numbered(SOME)


@pytest.mark.private_cluster
def test_they_follow_a_failover(cluster, new_standby, db, source, parked):
    standby = new_standby()
    standby.catch_up_with(cluster)
    session = db.within(standby).connect()
    assert session.value("SELECT parked FROM pulsar.subscriptions") == SOME
    cluster.stop()
    standby.promote()
    assert texts(source.take(session, SOME)) == numbered(SOME)


def test_a_seek_replays_them_in_their_place(sql, source):
    source.topic.publish([Outgoing(b"earlier", key="bad")])
    source.take(sql)
    send(sql, source, "'bad'", SOME)
    wait_for(sql, f"unacknowledged = {SOME}")
    park(sql, source)
    sql.call("seek", source.subscription, "-infinity")
    assert everything(sql, source) == ["earlier", *numbered(SOME)]


def test_a_seek_keeps_those_that_the_broker_no_longer_has(sql, new_topic, namespace):
    source = Source(new_topic(namespace=namespace), "s")
    sql.call("create_subscription", "s", source.topic.name)
    send(sql, source, "'bad'", SOME)
    wait_for(sql, f"unacknowledged = {SOME}")
    park(sql, source)
    source.wait_until_empty()
    namespace.truncate(source.topic.name)
    source.topic.publish([Outgoing(b"later", key="bad")])
    assert source.topic.texts() == ["later"]

    sql.call("seek", "s", "-infinity")
    assert texts(source.take(sql, SOME + 1)) == [*numbered(SOME), "later"]


def test_a_seek_keeps_those_whose_positions_the_broker_has_used_again(sql, source, parked):
    """A rebuilt broker looks like this: it has other messages at the same positions."""
    sql.execute("UPDATE pulsar.parked_store SET publish_time = publish_time - 3600000")
    sql.call("seek", source.subscription, "-infinity")
    assert texts(source.take(sql, 2 * SOME)) == 2 * numbered(SOME)


def test_a_seek_skips_them(sql, source, parked):
    since = datetime.now(timezone.utc) + timedelta(milliseconds=1)
    wait_until(lambda: datetime.now(timezone.utc) > since, "the next millisecond")
    sql.call("seek", source.subscription, since)
    assert everything(sql, source) == []


def test_one_that_cannot_be_read_is_reported_and_passed_by(db, sql, source, parked):
    sql.execute("UPDATE pulsar.parked_store SET record = 'x' WHERE number = 1")
    db.restart_relay()
    assert texts(source.take(sql, SOME - 1)) == numbered(SOME - 1, start=1)
    wait_for(sql, "parked = 1 AND last_error LIKE 'parked message % cannot be read'")


def test_no_pattern_takes_the_place_of_a_subscription_with_parked_messages(sql, source, parked):
    sql.call("drop_subscription", source.subscription)
    with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
        sql.call("subscribe", source.subscription, pattern=f"{source.topic.name}*")
    sql.call("create_subscription", source.subscription, source.topic.name)
    assert sql.value("SELECT parked FROM pulsar.subscriptions") == SOME
