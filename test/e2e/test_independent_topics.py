"""Transactions that share no topic do not wait for each other, and a slow one always progresses.

No test measures a delay. Each shows that one delivery ends while the other is still under way.
"""

import pytest

from linked import DATA_SEND, PLAIN_ACK, TXN_ACK, answers, broker_timeout, frames, start_relay
from rig.frames import Kind
from rig.waiting import wait_until
from topics import Source, numbered, texts

THROTTLED = "the broker is throttling topic"


def limit_rate(topic, *, messages=-1, size=-1):
    """For each second. It returns once the topic's own policy applies."""
    rate = {"publishThrottlingRateInMsg": messages, "publishThrottlingRateInByte": size}
    path = f"persistent/public/default/{topic.name}/publishRate"
    topic.admin.request("POST", path, rate)
    wait_until(lambda: topic.admin.request("GET", path) == rate, "the rate to apply")


@pytest.fixture
def slow(new_topic):
    """A topic that exists, so that it can have a policy."""
    created = new_topic()
    created.admin.create_topic(created.name)
    return created


def send_many(sql, topic, count, size=100, key="NULL::text"):
    return sql.value(
        f"SELECT min(pulsar.txn_send(%s, rpad(n::text, %s), key => {key})::text)::uuid"
        " FROM generate_series(0, %s) n",
        topic.name,
        size,
        count - 1,
    )


def words(messages):
    return [text.rstrip() for text in texts(messages)]


def deliver(sql, topic, payload):
    sql.call("txn_wait", sql.send(topic.name, payload))


def is_pending(sql, txn_id):
    return sql.call("txn_status", txn_id) == "pending"


def errors(sql):
    return sql.column("SELECT coalesce(error, '') FROM pulsar.backlog")


def wait_for_errors(sql, *parts):
    def all_explained():
        found = errors(sql)
        return found and all(part in error for error in found for part in parts)

    wait_until(all_explained, f"the backlog to say {parts}")


@pytest.mark.both_modes
@pytest.mark.parametrize(
    ("limit", "count", "size"),
    [({"messages": 50}, 700, 100), ({"size": 50_000}, 2, 600_000)],
    ids=["messages", "bytes"],
)
def test_a_publish_rate_slows_only_its_own_topic(db, sql, slow, topic, limit, count, size):
    """Each pause is longer than pulsar.broker_timeout."""
    deliver(sql, topic, "0")
    limit_rate(slow, **limit)
    throttled = send_many(sql, slow, count, size)
    behind = sql.send(slow.name, str(count))
    for payload in numbered(5, start=1):
        deliver(sql, topic, payload)

    wait_for_errors(sql, THROTTLED, slow.name)
    assert sql.backlog() == [(throttled, "pending", None), (behind, "pending", None)]
    status = db.status()
    assert (status.state, THROTTLED in status.last_error) == ("running", True)

    assert words(slow.delivered(db)) == numbered(count + 1)
    assert topic.texts() == numbered(6)
    assert (db.status().redos, db.status().last_error) == (0, None)


@pytest.mark.both_modes
def test_batches_shrink_to_the_rate(link, new_database, server_options, slow):
    """The first batch has 819. No later one may exceed the 400 that a first second admits."""
    db = new_database()
    start_relay(db, link, **server_options)
    sql = db.connect()
    limit_rate(slow, messages=200)
    sql.call("txn_wait", send_many(sql, slow, 1000))
    n_frames = len(link.frames(DATA_SEND))

    sql.call("txn_wait", send_many(sql, slow, 1000))
    sizes = [len(frame.payload) for frame in link.frames(DATA_SEND)]
    assert max(sizes[n_frames:]) < max(sizes[:n_frames]) * 0.5
    assert words(slow.delivered(db)) == numbered(1000) * 2


@pytest.mark.both_modes
def test_a_backlog_is_not_mixed_with_that_of_a_slow_topic(db, sql, slow, topic):
    """The relay has yet to learn of the rate when it finds both in the journal."""
    limit_rate(slow, messages=50)
    sql.call("pause")
    for payload in numbered(800):
        last = sql.send(slow.name, payload)
        fast = sql.send(topic.name, payload)
    sql.call("resume")

    sql.call("txn_wait", fast)
    assert is_pending(sql, last)
    limit_rate(slow)
    assert texts(slow.delivered(db)) == topic.texts() == numbered(800)


@pytest.mark.private_cluster({"pulsar.producer_connections": "1"})
def test_a_throttled_topic_leaves_a_connection_that_it_shares(link, new_database, slow, topic):
    db = new_database()
    start_relay(db, link)
    sql = db.connect()

    def connection_of(each):
        deliver(sql, each, "x")
        return link.frames(frames(Kind.SEND, each.name))[-1].connection

    assert connection_of(topic) == connection_of(slow)
    limit_rate(slow, messages=100)
    sql.call("txn_wait", send_many(sql, slow, 400))
    assert connection_of(topic) != connection_of(slow)


@pytest.mark.both_modes
def test_a_small_send_passes_a_huge_one(link, new_database, server_options, new_topic):
    """The link holds the huge one up halfway, so that it cannot end first by chance."""
    db, huge, small = new_database(), new_topic(), new_topic()
    start_relay(db, link, **server_options)
    sql, sends = db.connect(), frames(Kind.SEND, huge.name)
    halfway = link.delay(lambda frame: sends(frame) and len(link.frames(sends)) == 25)
    txn_id = send_many(sql, huge, 50_000)
    halfway.wait()

    deliver(sql, small, "small")
    assert is_pending(sql, txn_id)
    halfway.release()
    assert words(huge.delivered(db)) == numbered(50_000)
    assert (small.texts(), db.status().redos) == (["small"], 0)


@pytest.mark.both_modes
def test_a_crash_with_deliveries_side_by_side(link, new_database, server_options, new_topic):
    db, topics = new_database(), [new_topic() for _ in range(3)]
    start_relay(db, link, **server_options)
    sql = db.connect()
    for each in topics[:2]:
        sends = frames(Kind.SEND, each.name)
        held = link.delay(lambda frame, s=sends: s(frame) and len(link.frames(s)) == 4)
        send_many(sql, each, 5000)
        held.wait()
    deliver(sql, topics[2], "between")
    db.restart_relay()
    link.cut_all()

    assert [words(each.delivered(db)) for each in topics] == [numbered(5000)] * 2 + [["between"]]


def test_a_refused_message_does_not_restart_a_slow_delivery(db, sql, slow, namespace, new_topic):
    """Each retry of it is aborted, and a recovery would abort the slow one too."""
    limited = new_topic(namespace=namespace)
    deliver(sql, limited, "small")
    namespace.limit_message_size(limited.name, 1000)
    limit_rate(slow, messages=100)
    throttled = send_many(sql, slow, 1000)
    wait_for_errors(sql, THROTTLED)

    refused = sql.send(limited.name, "x" * 2000)
    sql.wait_for_status(refused, "blocked")
    sql.call("txn_wait", throttled)
    assert slow.stats()["msgInCounter"] == 1000
    sql.discard(refused)
    assert (texts(limited.delivered(db)), words(slow.judge.read(slow.name))) == (
        ["small"],
        numbered(1000),
    )


def test_a_slow_stage_holds_up_no_other(db, sql, slow, topic):
    limit_rate(slow, messages=100)
    sql.execute("BEGIN")
    send_many(sql, slow, 1000)
    sql.connection.pgconn.send_query(b"SELECT pulsar.txn_prepare_commit(); COMMIT")
    wait_until(lambda: THROTTLED in (db.status().last_error or ""), "the stage to be throttled")

    other = db.connect()
    with other.transaction():
        other.send(topic.name, "staged")
        other.call("txn_prepare_commit")
    assert texts(topic.judge.first(topic.name)) == ["staged"]
    assert THROTTLED in db.status().last_error
    assert words(slow.judge.first(slow.name, 1000)) == numbered(1000)


@pytest.mark.parametrize(
    "ack", [PLAIN_ACK, pytest.param(TXN_ACK, marks=pytest.mark.transactional_acks)], ids=["", "txn"]
)
def test_a_lost_answer_to_an_ack_delays_no_other_send(
    link, new_database, server_options, new_topic, ack
):
    db, source, replies, other = new_database(), Source(new_topic(), "s"), new_topic(), new_topic()
    db.connect().execute("CREATE EXTENSION pg_pulsar")
    with broker_timeout(db, "1h"):
        start_relay(db, link, **server_options)
        sql = db.connect()
        sql.call("create_subscription", "s", source.topic.name)
        source.topic.publish(["in"])
        lost = link.swallow(answers(ack))
        with sql.transaction():
            source.take(sql)
            waiting = sql.send(replies.name, "out")
        lost.wait()

        deliver(sql, other, "unrelated")
        wait_for_errors(sql, "confirm acknowledgements")
        assert is_pending(sql, waiting)

        # The bookmark must not have passed the row that is still in the journal.
        db.restart_relay()
        assert texts(replies.delivered(db)) == ["out"]
        assert source.remaining(sql) == []


@pytest.mark.both_modes
def test_one_large_message_opens_one_producer(link, new_database, server_options, new_topic):
    db, wide = new_database(), new_topic(partitions=8)
    start_relay(db, link, **server_options)
    sql = db.connect()
    sql.call("txn_wait", sql.send(wide.name, "x" * 1_100_000, key="k"))
    assert len(link.frames(frames(Kind.PRODUCER, wide.name))) == 1
    assert [len(message.payload) for message in wide.delivered(db)] == [1_100_000]


def test_a_blocked_transaction_can_be_discarded_between_two_slow_ones(
    link, new_database, new_topic
):
    db, slow, refusing = new_database(), new_topic(), new_topic()
    start_relay(db, link)
    refusing.admin.create_topic(refusing.name)
    refusing.admin.terminate(refusing.name)
    sql = db.connect()
    sql.call("pause")
    sql.send(slow.name, "0")
    refused = sql.send(refusing.name, "x")
    sql.send(slow.name, "1")
    held = link.delay(DATA_SEND)
    sql.call("resume")
    held.wait()
    sql.wait_for_status(refused, "blocked")

    sql.discard(refused)
    assert [state for _, state, _ in sql.backlog()] == ["pending"] * 2
    held.release()
    assert texts(slow.delivered(db)) == numbered(2)
