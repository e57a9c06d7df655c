"""Whatever arrives is received whole or reported. It is never skipped, and stops no relay."""

import os
import re
import signal
import time
from contextlib import closing
from pathlib import Path

import _pulsar
import pytest

from logins import wait_for_error
from rig.frames import Kind
from rig.judge import Judge, Outgoing
from rig.link import Link
from rig.sanitizers import sanitizing
from rig.waiting import PATIENCE, wait_until
from topics import Source, texts

MB = 1 << 20


def subscribe(db, topic):
    """Returns a session, and the subscription."""
    sql = db.connect()
    sql.call("create_subscription", "s", topic.name)
    return sql, Source(topic, "s")


def publish_raw(topic, key, properties):
    """Beneath the official client's insistence on str."""
    builder = _pulsar.MessageBuilder().content(b"body").partition_key(key).ordering_key(key)
    for name, value in properties.items():
        builder.property(name, value)
    with closing(topic.judge.client.create_producer(topic.name)) as producer:
        producer._producer.send(builder.build())


def assert_only_one_is_left(db, sql, source, reason):
    """The relay that met it says so, goes on, and leaves it with the broker."""
    relay = db.relay_pid()
    error = wait_for_error(db, reason)
    assert re.match(rf'message \d+:\d+ of topic ".*/{source.topic.name}" cannot be received', error)
    assert error in db.cluster.log()
    sql.send(source.topic.name, "next")
    assert texts(source.take(sql)) == ["next"]
    wait_until(lambda: source.stats()["unackedMessages"] == 1, "the next to be done")
    assert db.relay_pid() == relay


@pytest.mark.parametrize(
    ("encoding", "sent", "shown"),
    [
        ("UTF8", b"a\x00b\xff\xe2\x82", r"a\x00b\xff\xe2\x82"),
        ("UTF8", "é😀".encode() + b"\xed\xa0\x80", r"é😀\xed\xa0\x80"),
        ("LATIN1", "é€\x00".encode(), r"é\xe2\x82\xac\x00"),
        ("EUC_JP", "注😀文".encode(), r"注\xf0\x9f\x98\x80文"),
        ("SQL_ASCII", "é\x00".encode() + b"\xff", r"é\x00\xff"),
    ],
    ids=["bytes", "surrogate", "LATIN1", "EUC_JP", "SQL_ASCII"],
)
def test_what_text_cannot_hold_is_escaped(broker, new_database, topic, encoding, sent, shown):
    db = new_database(f"ENCODING '{encoding}' TEMPLATE template0")
    db.add_server(broker.service_url)
    sql = db.connect()
    sql.execute("SET client_encoding = 'UTF8'")
    sql.call("create_subscription", "s", topic.name)
    publish_raw(topic, sent, {sent: sent})
    (message,) = Source(topic, "s").take(sql)
    assert (message.key, message.ordering_key, message.properties) == (shown, shown, {shown: shown})
    assert message.payload == b"body"
    Source(topic, "s").wait_until_empty()


def test_a_database_that_is_not_utf8_uses_topics_by_any_name(broker, new_database, judge, topic):
    db = new_database("ENCODING 'LATIN1' TEMPLATE template0")
    db.add_server(broker.service_url)
    sql, name = db.connect(), f"{topic.name}-café"
    sql.call("create_subscription", "reçu", name)
    sql.call("set_schema", name, "string")
    sql.send(name, "déjà")
    with sql.transaction():
        (message,) = sql.receive("reçu")
    assert (message.topic.split("/")[-1], message.schema_version) == (name, 0)
    assert sql.call("as_text", message.payload) == judge.first(name)[0].text == "déjà"


def test_a_bad_checksum_is_reported_and_the_message_comes_again(link, new_database, topic):
    db = new_database()
    db.add_server(link.service_url)
    sql, source = subscribe(db, topic)
    link.corrupt(
        lambda frame: frame.kind is Kind.MESSAGE and frame.topic.endswith(topic.name),
        lambda frame: frame.raw[:-1] + b"?",
    )
    topic.publish(["flawed"])
    assert_only_one_is_left(db, sql, source, "its checksum is wrong")

    link.cut_all()
    assert texts(source.take(sql)) == ["flawed"]
    db.wait_for_state("running")
    wait_until(lambda: db.status().last_error is None, "the report to be withdrawn")


@pytest.mark.private_cluster({"pulsar.max_message_size": "1MB"})
def test_a_payload_that_inflates_too_far_waits_for_a_higher_limit(cluster, db, topic):
    sql, source = subscribe(db, topic)
    topic.publish([bytes(MB + 1), bytes(MB)], compression="ZSTD")
    assert [len(message.payload) for message in source.take(sql)] == [MB]
    assert_only_one_is_left(db, sql, source, "it is larger than the size limit")

    cluster.configure({"pulsar.max_message_size": "2MB"})
    assert [len(message.payload) for message in source.take(sql)] == [MB + 1]
    source.wait_until_empty()


@pytest.mark.private_cluster({"pulsar.broker_timeout": "1s"})
def test_a_chunked_message_that_never_completes_is_reported(broker, db, topic):
    sql, source = subscribe(db, topic)
    with Link(broker.service_url) as link, closing(Judge(link.service_url)) as dying:
        link.silence(lambda frame: frame.kind is Kind.SEND and len(frame.payload) < 2 * MB)
        producer = dying.client.create_producer(topic.name, chunking_enabled=True)
        producer.send_async(bytes(6 * MB), None)
        wait_until(lambda: source.backlog() == 1, "the first chunk to be stored")
        dying.client.shutdown()
    wait_for_error(db, "some of its chunks are missing")
    assert source.backlog() == 1
    sql.send(topic.name, "next")
    assert texts(source.take(sql)) == ["next"]


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@pytest.mark.private_cluster({"pulsar.broker_timeout": "60s"})
def test_prefetch_is_bounded_in_bytes(db, topic):
    """Small messages earn many permits, and then a few kilobytes inflate to 600 MB."""
    relay, n_small, n_large = db.relay_pid(), 2000, 150
    sql, source = subscribe(db, topic)
    topic.publish([Outgoing(b"small")] * n_small, batch_size=100)
    wait_until(lambda: source.stats()["consumers"][0]["availablePermits"] > 1000, "many permits")
    before = peak_memory(relay)

    os.kill(relay, signal.SIGSTOP)  # So that it finds them all in one read.
    try:
        topic.publish([bytes(4 * MB)] * n_large, compression="ZSTD")
    finally:
        os.kill(relay, signal.SIGCONT)

    assert len(source.take(sql, n_small)) == n_small
    sizes = []
    take = "SELECT length(payload), pulsar.txn_ack(id) FROM pulsar.txn_receive('s', 2, '1s')"
    deadline = time.monotonic() + PATIENCE
    while len(sizes) < n_large and time.monotonic() < deadline:
        sizes += [size for size, _ in sql.rows(take)]
    assert sizes == [4 * MB] * n_large
    source.wait_until_empty()
    growth = peak_memory(relay) - before
    print(f"the relay's peak grew by {growth // MB} MB")
    if not sanitizing():  # ASan holds on to what is freed.
        assert growth < 250 * MB
