"""read_topic, and what all scans share: where they end, how they go on, and what they leave."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pulsar
import pytest

import expect
from linked import DATA, answers, frames
from rig.admin import full_name
from rig.frames import Frame, Kind
from rig.judge import Outgoing
from rig.sanitizers import sanitizing
from rig.waiting import wait_until
from scanning import compact, create_table, read, scan_node, wait_until_no_readers
from test_memory import peak_memory
from topics import numbered, texts

MESSAGE = frames(Kind.MESSAGE, DATA)
CHUNK = frames(Kind.SEND, DATA, lambda frame: frame.number("is_chunk"))
# Of a message of 6 MB.
LAST_CHUNK = frames(Kind.SEND, DATA, lambda frame: CHUNK(frame) and len(frame.payload) < 2 << 20)


@pytest.fixture
def linked(new_database, link):
    """A session whose relay reaches the broker through the link."""
    database = new_database()
    database.add_server(link.service_url, delivery="direct")
    return database.connect()


def padded(count, size):
    return [number.ljust(size) for number in numbered(count)]


@pytest.mark.both_modes
def test_it_returns_what_the_official_client_reads(db, sql, new_topic, judge):
    topic = new_topic(3)
    for compression in ("NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"):
        batch = [Outgoing(f"{compression} {n}".encode(), f"k{n}") for n in range(30)]
        topic.publish(batch, batch_size=7, compression=compression)
    topic.publish([Outgoing(b"", "é", {"a": "b"}, "order", 1_700_000_000_123), Outgoing(None, "k")])
    with sql.transaction():
        sql.send_all(topic.name, numbered(20))
        sql.send(topic.name, os.urandom(6 << 20), key="chunked")
        sql.send(topic.name, "delayed", deliver_at="2200-01-01")
    db.wait_for_delivery()

    with sql.transaction():
        sql.execute("SET TRANSACTION READ ONLY")
        rows = sql.rows(
            """SELECT payload, coalesce(key, '') AS k, properties, coalesce(ordering_key, '') AS o,
                   coalesce(extract(epoch FROM event_time) * 1000, 0) AS e,
                   extract(epoch FROM publish_time) * 1000 AS p, partition,
                   id, topic, attempt, subscription
               FROM pulsar.read_topic(%s)""",
            topic.name,
        )
    seen = judge.read(topic.name)
    assert len(seen) == 174
    assert [row[:7] for row in rows] == [tuple(vars(message).values())[:7] for message in seen]
    assert [tuple(map(int, row.id.split(":")[3:5])) for row in rows] == [m.entry for m in seen]
    assert len({row.id for row in rows}) == len(rows)
    assert {row[8:] for row in rows} == {(full_name(topic.name), None, None)}
    wait_until_no_readers(topic)


@pytest.mark.both_modes
def test_looking_counts_no_attempt(sql, new_source):
    source = new_source(max_attempts=2)
    source.topic.publish(["a"])
    assert [read(sql, source.topic) for _ in range(4)] == [["a"]] * 4
    with expect.raises(expect.UNDEFINED_OBJECT):
        sql.call("txn_ack", *read(sql, source.topic, "id"))
    assert [message.attempt for message in source.take(sql)] == [1]


def test_arguments_narrow_it(sql, new_topic):
    topic = new_topic(2)
    for number in range(6):
        topic.publish([Outgoing(b"%d" % number, "ab"[number % 2])])
        time.sleep(0.002)
    everything = sql.rows("SELECT * FROM pulsar.read_topic(%s) ORDER BY payload", topic.name)
    times = [message.publish_time for message in everything]

    assert sorted(read(sql, topic, since=times[1], until=times[4])) == ["1", "2", "3"]
    assert read(sql, topic, since=times[4], until=times[1]) == []
    assert read(sql, topic, since="infinity") == read(sql, topic, until="1960-01-01") == []
    assert len(read(sql, topic, since="-infinity", until="2200-01-01")) == 6
    assert read(sql, topic, key="b") == ["1", "3", "5"]
    assert read(sql, topic, key="") == read(sql, topic, partition=2) == []
    for partition in range(2):
        there = texts(message for message in everything if message.partition == partition)
        assert read(sql, topic, partition=partition) == there
    assert [len(read(sql, topic, max_messages=n)) for n in (0, 4, 7)] == [0, 4, 6]


def test_a_key_is_matched_as_it_is_shown(sql, new_topic):
    topic = new_topic(3)
    topic.publish([Outgoing(b"nul", "a\0b"), Outgoing(b"other", "a")])
    assert read(sql, topic, key=r"a\x00b", hashing="java") == ["nul"]


def test_a_missing_topic_is_empty_and_stays_missing(sql, namespace, new_topic, broker):
    assert read(sql, new_topic(namespace=namespace)) == []
    assert sql.warnings == [expect.TOPIC_NOT_FOUND]
    assert read(sql, new_topic(2), since="2020-01-01") == []
    listed = broker.admin.request("GET", f"persistent/{namespace.name}")
    assert [name for name in listed if DATA in name] == []


@pytest.mark.both_modes
def test_it_ends_before_an_open_transaction_and_hides_an_aborted_one(db, sql, topic, broker):
    def stage(payload):
        stager.execute("SET pulsar.prepare_lifetime = '1h'; BEGIN")
        stager.send(topic.name, payload, server="staging")
        stager.call("txn_prepare_commit")

    def has_no_open_transaction():
        path = f"transactionBufferStats/public/default/{topic.name}"
        return broker.admin.transactions(path)["ongoingTxnSize"] == 0

    db.add_server(broker.service_url, "staging")
    stager = db.connect()
    stage("first, aborted")
    assert read(sql, topic) == []
    stager.execute("ROLLBACK")
    wait_until(has_no_open_transaction, "the abort")
    assert read(sql, topic) == []

    sql.call("txn_wait", sql.send(topic.name, "committed"))
    stage("aborted")
    topic.publish(["behind"])
    assert read(sql, topic) == ["committed"]
    stager.execute("ROLLBACK")
    wait_until(has_no_open_transaction, "the abort")
    assert read(sql, topic) == ["committed", "behind"]

    stage("last, aborted")
    stager.execute("ROLLBACK")
    wait_until(has_no_open_transaction, "the abort")
    broker.admin.unload(topic.name)
    assert read(sql, topic) == topic.texts() == ["committed", "behind"]


def test_it_ends_if_the_broker_calls_a_marker_its_last_message(db, sql, linked, link, topic):
    """As older brokers do. An entry filter has the same effect."""
    sql.call("txn_wait", sql.send(topic.name, "a"))
    last = topic.admin.internal_stats(topic.name)["lastConfirmedEntry"]
    ledger, entry = map(int, last.split(":"))
    assert entry == 1
    marker = bytes([0x08, ledger & 0x7F | 0x80, ledger >> 7 & 0x7F | 0x80, ledger >> 14, 0x10, 1])
    lie = link.corrupt(
        answers(frames(Kind.GET_LAST_MESSAGE_ID, DATA)),
        lambda frame: frame.with_field("last_id", marker),
    )
    assert read(linked, topic) == ["a"]
    assert lie.victim
    assert link.frames(frames(Kind.ACK, DATA))


def test_it_ends_at_a_barrier_and_at_an_incomplete_message(sql, linked, link, topic):
    topic.publish(["a"])
    lost = link.silence(CHUNK)
    linked.send(topic.name, os.urandom(6 << 20))
    lost.wait()
    assert topic.admin.internal_stats(topic.name)["numberOfEntries"] == 2
    assert read(sql, topic) == ["a"]

    lost = link.silence(LAST_CHUNK)
    link.cut_all()
    lost.wait()
    wait_until(lambda: topic.stats()["storageSize"] > 4 << 20, "the first chunk")
    assert read(sql, topic) == ["a"]
    topic.publish(["b"])
    assert read(sql, topic) == ["a", "b"]


@pytest.mark.both_modes
def test_compacted(sql, topic):
    pairs = [("a", b"a1"), ("b", b"b1"), ("c", b"c1"), ("a", b"a2"), ("c", None)]
    topic.publish([Outgoing(payload, key) for key, payload in pairs], batch_size=3)
    sql.call("txn_wait", sql.send(topic.name, "d1", key="d"))
    compact(topic)
    assert read(sql, topic, compacted=True) == ["b1", "a2", "d1"]
    assert len(read(sql, topic)) == 6

    sql.call("txn_wait", sql.send(topic.name, "b2", key="b"))
    create_table(sql, topic, compacted="true")
    assert sql.column("SELECT body FROM t") == ["b1", "a2", "d1", "b2"]
    reader = topic.judge.client.create_reader(
        topic.name, pulsar.MessageId.earliest, is_read_compacted=True
    )
    with closing(reader):  # This client makes an empty message of the deleted key.
        theirs = filter(None, iter(lambda: reader.read_next().data().decode(), "b2"))
        assert list(theirs) == ["b1", "a2", "d1"]


def test_the_compacted_view_outlasts_the_topics_own_entries(sql, namespace, new_topic):
    topic = new_topic(namespace=namespace)
    topic.publish([Outgoing(text.encode(), text.strip()) for text in padded(100, 1000)])
    topic.publish([Outgoing(None, "99")], batch_size=2)  # Pulsar 4.0.7 keeps an unbatched deletion.
    compact(topic)
    namespace.retain_nothing()
    wait_until(lambda: namespace.trim(topic.name) or not read(sql, topic), "the trim")

    sql.execute(f"""
        BEGIN; DECLARE c CURSOR FOR
        SELECT key FROM pulsar.read_topic('{topic.name}', '2020-01-01', compacted => true)""")
    fetched = sql.column("FETCH 1 FROM c")
    read(sql, topic, compacted=True, max_messages=1)  # Which closes the session's readers.
    assert fetched + sql.column("FETCH ALL FROM c") == numbered(99)


def test_a_limit_stops_it(linked, link, topic):
    topic.publish(numbered(3000))
    create_table(linked, topic)
    for source in (f"pulsar.read_topic('{topic.name}')", "t"):
        assert len(linked.rows(f"SELECT * FROM {source} LIMIT 3")) == 3
        wait_until_no_readers(topic)
    assert len(link.frames(MESSAGE)) < 1200


def test_a_time_is_sought(sql, topic):
    times = []
    for name in ("old", "middle", "new"):
        times.append(sql.value("SELECT clock_timestamp()::text"))
        time.sleep(0.05)
        topic.publish([name] * 100, batch_size=10)
        time.sleep(0.05)
    create_table(sql, topic)
    middle = f"SELECT body FROM t WHERE at >= '{times[1]}' AND '{times[2]}' > at"
    for skew, n_read in (("10ms", 100), ("1h", 300), ("-1", 300)):
        sql.execute(f"SET pulsar.clock_skew = '{skew}'")
        assert sql.column(middle) == ["middle"] * 100
        assert scan_node(sql, middle)["Messages Read"] == n_read
    wait_until_no_readers(topic)


def refuse_reopenings(link, reopening):
    return [
        link.corrupt(reopening, lambda frame: frame.with_field("topic", b"no://topic"))
        for _ in range(7)
    ]


def close_the_reopened(link, reopening):
    """Renamed, since a reader that the broker closes like this never had the cursor."""
    return [
        link.corrupt(reopening, lambda frame: frame.with_field("subscription", b"other")),
        link.corrupt(answers(reopening), Frame.followed_by_closing),
    ]


def cut_the_reopening(link, reopening):
    return [link.cut(reopening)]


def cut_the_answer_to_the_seek(link, _reopening):
    return [link.cut(answers(frames(Kind.SEEK)))]


@pytest.mark.parametrize(
    "harm", [refuse_reopenings, close_the_reopened, cut_the_reopening, cut_the_answer_to_the_seek]
)
def test_a_fault_after_a_seek_leaves_no_cursor(linked, link, topic, harm):
    """Only a reader of the same name can remove the cursor that a seek leaves."""

    def follows_a_seek(frame):
        return frame.kind == Kind.SUBSCRIBE and link.frames(frames(Kind.SEEK))

    topic.publish(["old"])
    time.sleep(0.01)
    linked.execute("SET pulsar.clock_skew = 0")
    since = linked.value("SELECT clock_timestamp()::text")
    time.sleep(0.01)
    topic.publish(["new"])
    create_table(linked, topic)
    faults = harm(link, follows_a_seek)
    assert linked.column(f"SELECT body FROM t WHERE at >= '{since}'") == ["new"]
    faults[-1].wait()
    wait_until_no_readers(topic)


@pytest.mark.both_modes
def test_a_time_is_sought_among_markers_and_barriers(db, sql, topic):
    times = []
    for name in ("old", "middle", "new"):
        times.append(sql.value("SELECT clock_timestamp()::text"))
        time.sleep(0.01)
        sql.execute("SELECT pulsar.txn_send(%s, %s) FROM generate_series(1, 20)", topic.name, name)
        db.wait_for_delivery()
        db.restart_relay()
    create_table(sql, topic)
    sql.execute("SET pulsar.clock_skew = 0")
    middle = f"SELECT body FROM t WHERE at >= '{times[1]}' AND '{times[2]}' > at"
    assert sql.column(middle) == ["middle"] * 20
    assert scan_node(sql, middle)["Messages Read"] == 20


def test_it_goes_on_when_its_reader_is_lost(db, sql, topic):
    """And does not read what has been published since it began."""
    topic.publish(padded(1500, 10_000), batch_size=5)
    sql.execute("BEGIN")
    sql.execute(f"""
        DECLARE c CURSOR FOR
        SELECT trim(pulsar.as_text(payload)) FROM pulsar.read_topic('{topic.name}')""")
    fetched = sql.column("FETCH 3 FROM c")
    topic.publish(["later"])
    for disturb in (
        lambda: topic.admin.unload(topic.name),
        db.restart_relay,
        lambda: read(sql, topic, max_messages=1),
    ):
        disturb()
        fetched += sql.column("FETCH 450 FROM c")
    assert fetched + sql.column("FETCH ALL FROM c") == numbered(1500)


def test_interleaved_chunks_survive_a_new_reader(sql, linked, link, topic):
    payload = os.urandom(6 << 20)
    second = link.delay(LAST_CHUNK)
    sent = linked.send(topic.name, payload)
    second.wait()
    wait_until(lambda: topic.stats()["storageSize"] > 4 << 20, "the first chunk")
    topic.publish(padded(40, 100_000))
    second.release()
    linked.call("txn_wait", sent)

    sql.execute(
        f"BEGIN; DECLARE c CURSOR FOR SELECT payload FROM pulsar.read_topic('{topic.name}')"
    )
    fetched = sql.column("FETCH 1 FROM c")
    read(sql, topic, max_messages=1)  # Which closes the session's readers.
    *small, large = fetched + sql.column("FETCH ALL FROM c")
    assert [each.decode().strip() for each in small] == numbered(40)
    assert large == payload


@pytest.mark.private_cluster(shared_buffers="2MB", wal_buffers="1MB")
def test_memory_is_bounded(db, sql, topic):
    """Small messages raise the permits, and those that follow inflate to 200 MB."""
    topic.publish(["small"] * 2000, batch_size=10)
    topic.publish([bytes(1 << 20)] * 200, compression="LZ4")
    sql.execute("SET temp_file_limit = 0")
    assert read(sql, topic, "count(*)", max_messages=1) == [1]
    pids = (sql.pid, db.relay_pid())
    before = [peak_memory(pid) for pid in pids]
    assert read(sql, topic, "sum(length(payload))") == [(200 << 20) + 10_000]
    if not sanitizing():
        assert max(peak_memory(pid) - was for pid, was in zip(pids, before, strict=True)) < 64 << 20


@pytest.mark.parametrize("ending", ["CLOSE c", "ROLLBACK TO s", "SELECT 1 / 0", "terminate"])
def test_an_unfinished_scan_leaves_no_reader(db, sql, topic, ending):
    topic.publish(padded(300, 20_000))
    session = db.connect()
    session.execute(f"""
        BEGIN; SAVEPOINT s;
        DECLARE c CURSOR FOR SELECT id FROM pulsar.read_topic('{topic.name}'); FETCH c""")
    assert topic.stats()["subscriptions"]
    if ending == "terminate":
        sql.execute("SELECT pg_terminate_backend(%s)", session.pid)
    elif "/" in ending:
        with expect.raises(expect.DIVISION_BY_ZERO):
            session.execute(f"RELEASE s; {ending}")
    else:
        session.execute(ending)
    wait_until_no_readers(topic)
    assert topic.stats()["subscriptions"] == {}


@pytest.mark.parametrize("held", [answers(frames(Kind.SEEK)), MESSAGE], ids=["seek", "message"])
def test_a_cancel_leaves_no_reader(sql, linked, link, topic, held):
    topic.publish(["a"])
    delay = link.delay(held)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read, linked, topic, since="2020-01-01")
        delay.wait()
        sql.execute("SELECT pg_cancel_backend(%s)", linked.pid)
        with expect.raises(expect.QUERY_CANCELED):
            reading.result()
    delay.release()
    wait_until_no_readers(topic)
    assert read(linked, topic) == ["a"]


def test_an_unreadable_entry(db, sql, topic):
    topic.publish(["a"])
    topic.publish([bytes(129 << 20)], compression="LZ4")
    topic.publish(["b"])
    with expect.raises("22000") as caught:
        read(sql, topic)
    assert "larger than the size limit" in str(caught.value)
    assert read(sql, topic, max_messages=1) == ["a"]
    assert read(sql, topic, on_error="null") == ["a", None, "b"]


def test_decode_knows_the_server(db, sql, broker, topic):
    db.add_server(broker.service_url, "other")
    sql.call("set_schema", topic.name, "int64", server="other")
    sql.execute("SELECT pulsar.txn_send(%s, '7'::jsonb, server => 'other')", topic.name)
    db.wait_for_delivery()
    sql.call("pause")
    assert read(sql, topic, "pulsar.decode(m)", server="other") == [7]


def test_an_unreachable_broker(new_database, unreachable_url, topic):
    database = new_database()
    database.add_server(unreachable_url)
    session = database.connect()
    session.execute("SET pulsar.operation_timeout = '300ms'")
    with expect.raises(expect.OPERATION_TIMEOUT):
        read(session, topic)


@pytest.mark.private_cluster
def test_where_no_broker_may_be_asked(cluster, db, sql, topic, new_standby, new_database):
    def assert_refused(session, sqlstate):
        for query in ("TABLE t", f"SELECT * FROM pulsar.read_topic('{topic.name}')"):
            assert session.rows(f"EXPLAIN {query}")
            with expect.raises(sqlstate):
                session.rows(query)

    create_table(sql, topic)
    assert_refused(db.within(new_standby()).connect(), expect.NOT_IN_PREREQUISITE_STATE)
    copy = new_database()
    copy.restore(db.dump())
    assert_refused(copy.connect(), expect.HANDLER_CLOSED)
    cluster.configure({"pulsar.enabled": "off"})
    assert_refused(db.connect(), expect.NOT_ALLOWED)
