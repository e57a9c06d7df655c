"""Fetching and keeping the schemas by which messages are decoded."""

import json

import pulsar.schema as python_schema
import pytest

import expect
from linked import frames
from rig.frames import Kind
from rig.waiting import wait_until
from typed import decode_next, decode_stored, record, varint

APPLES = record(apples="int")
PEARS = record(pears="int")
WORDS = record(a="string", b="string")


class Raw(python_schema.AvroSchema):
    """Has the official client publish any bytes under an Avro schema."""

    def __init__(self, definition):
        super().__init__(None, schema_definition=definition)

    def encode(self, obj):
        return obj


def publish(topic, definition, *payloads):
    producer = topic.judge.client.create_producer(topic.name, schema=Raw(definition))
    for payload in payloads:
        producer.send(payload)
    producer.close()


def stored(sql):
    return sql.rows("SELECT version, generation FROM pulsar.registry_schemas ORDER BY 1, 2")


def test_a_schema_that_is_made_again_is_not_confused_with_the_old(db, sql, source):
    """All three have version 0, and their payloads are the same."""
    messages = []
    for definition in (APPLES, PEARS, APPLES):
        publish(source.topic, definition, b"\x02")
        messages += source.take(sql)
        assert decode_stored(sql, messages[-1]) == {definition["fields"][0]["name"]: 1}
        assert decode_stored(sql, messages[0], with_time=False) == decode_stored(sql, messages[-1])
        source.topic.admin.delete_schemas(source.topic.name)
    assert stored(sql) == [(0, 1), (0, 2), (0, 3)]

    db.restart_relay()
    for session in (sql, db.connect()):
        decoded = [decode_stored(session, message) for message in messages]
        assert decoded == [{"apples": 1}, {"pears": 1}, {"apples": 1}]


def test_a_message_between_two_generations_gets_the_one_that_it_fits(sql, source):
    publish(source.topic, APPLES, b"\x02")
    assert decode_next(sql, source.subscription) == {"apples": 1}
    publish(source.topic, APPLES, b"\x04")
    source.topic.admin.delete_schemas(source.topic.name)
    publish(source.topic, WORDS, b"\x02a\x02b")
    assert decode_next(sql, source.subscription) == {"apples": 2}
    assert decode_next(sql, source.subscription) == {"a": "a", "b": "b"}


@pytest.fixture
def linked(link, new_database, topic):
    """A session whose server goes through the link, and has the subscription "s"."""
    db = new_database()
    db.add_server(link.service_url)
    sql = db.connect()
    sql.call("create_subscription", "s", topic.name)
    return db, sql


def test_known_versions_decode_without_the_broker(link, linked, topic):
    db, sql = linked
    publish(topic, APPLES, b"\x02")
    with sql.transaction():
        (message,) = sql.receive("s")
    wait_until(lambda: stored(sql) == [(0, 1)], "the relay to fetch what it has given out")

    link.freeze()
    db.restart_relay()
    reader = db.connect()
    reader.execute("SET default_transaction_read_only = on; SET pulsar.operation_timeout = '200ms'")
    assert decode_stored(reader, message) == {"apples": 1}
    assert decode_stored(reader, message, with_time=False) == {"apples": 1}
    with expect.raises(expect.OPERATION_TIMEOUT):
        decode_stored(reader, message._replace(schema_version=1))
    link.thaw()

    reader.execute("RESET pulsar.operation_timeout")
    with expect.raises(expect.INVALID_PARAMETER_VALUE) as caught:
        decode_stored(reader, message._replace(schema_version=1))
    assert "schema version 1 of topic" in caught.value.diag.message_primary
    sql.call("pause")
    assert decode_stored(db.connect(), message, with_time=False) == {"apples": 1}


def test_a_question_that_got_no_answer_is_asked_again(sql, source):
    publish(source.topic, APPLES, b"\x02")
    assert decode_next(sql, source.subscription) == {"apples": 1}
    sql.call("pause")
    source.topic.admin.delete_schemas(source.topic.name)
    publish(source.topic, PEARS, b"\x02")
    arguments = source.topic.name, b"\x02", 0, sql.value("SELECT now()")
    assert sql.call("decode", *arguments) == {"apples": 1}
    sql.call("resume")
    assert sql.call("decode", *arguments) == {"pears": 1}


def test_another_address_may_be_another_cluster(broker, linked, topic):
    """Its messages may be older than what we know of the first."""
    _, sql = linked
    arguments = topic.name, b"\x02", 0, sql.value("SELECT now()")
    publish(topic, APPLES, b"\x02")
    assert sql.call("decode", *arguments) == {"apples": 1}
    sql.call("pause")
    topic.admin.delete_schemas(topic.name)
    publish(topic, PEARS, b"\x02")
    sql.execute(f"ALTER SERVER pulsar OPTIONS (SET service_url '{broker.service_url}')")
    sql.call("resume")
    assert sql.call("decode", *arguments) == {"pears": 1}


def test_one_question_serves_a_whole_batch_and_all_that_is_older(link, linked, topic):
    _, sql = linked
    publish(topic, APPLES, *[b"\x02"] * 50)
    with sql.transaction():
        messages = sql.receive("s", 50)
    assert [decode_stored(sql, message) for message in messages] == [{"apples": 1}] * 50

    # Nor does a producer whose clock is ahead cause one for each message.
    sql.execute(
        "SELECT pulsar.decode(%s, '\\x02', 0, now() + n * interval '1 minute')"
        " FROM generate_series(1, 50) n",
        topic.name,
    )
    assert len(link.frames(frames(Kind.GET_SCHEMA))) == 2


def test_a_damaged_message_fails_alone_and_its_dead_letter_decodes(sql, new_source):
    source = new_source(max_attempts=1)
    sql.execute("""
        CREATE TABLE fruit (apples int CHECK (apples < 10));
        CREATE PROCEDURE store(m pulsar.message) LANGUAGE sql
        BEGIN ATOMIC
            INSERT INTO fruit SELECT * FROM jsonb_populate_record(NULL::fruit, pulsar.decode(m));
        END
    """)
    publish(source.topic, APPLES, b"\x02", b"\x80", b"\x20", b"\x04")
    sql.call("create_consumer", source.subscription, "store")
    query = "SELECT * FROM pulsar.dead_letters ORDER BY publish_time, payload DESC"
    damaged, too_many = wait_until(lambda: len(rows := sql.rows(query)) == 2 and rows, "two")
    wait_until(lambda: sql.column("TABLE fruit ORDER BY 1") == [1, 2], "the other messages")
    assert damaged.error == "invalid Avro data at byte 0: an integer runs past the end"
    assert decode_stored(sql, too_many) == {"apples": 16}


def test_a_message_is_decoded_by_its_own_server(broker, db, sql, topic):
    db.add_server(broker.service_url, "second", topics=topic.name)
    sql.call("pause")
    sql.call("create_subscription", "s", topic.name, server="second")
    publish(topic, APPLES, b"\x02")
    sql.execute("CREATE TABLE kept AS SELECT m FROM pulsar.txn_receive('s', wait => '1 minute') m")
    assert sql.value("SELECT pulsar.decode(m) FROM kept") == {"apples": 1}
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        sql.call("decode", "forbidden", b"\x02", 0, server="second")

    sql.call("drop_subscription", "s")
    with expect.raises(expect.UNDEFINED_OBJECT):
        sql.execute("SELECT pulsar.decode(m) FROM kept")
    sql.execute("DROP SERVER second")
    assert stored(sql) == []


@pytest.mark.private_cluster
def test_a_standby_decodes_what_the_primary_has_fetched(cluster, db, sql, source, new_standby):
    publish(source.topic, APPLES, b"\x02")
    (message,) = source.take(sql)
    assert decode_stored(sql, message) == {"apples": 1}
    standby = new_standby()
    standby.catch_up_with(cluster)
    reader = db.within(standby).connect()
    assert decode_stored(reader, message, with_time=False) == {"apples": 1}
    with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
        decode_stored(reader, message._replace(schema_version=1))


def test_decoding_can_be_cancelled(sql, source):
    definition = {"type": "array", "items": {"type": "bytes", "logicalType": "big-decimal"}}
    source.topic.admin.upload_schema(source.topic.name, "AVRO", json.dumps(record(a=definition)))
    assert sql.call("decode", source.topic.name, b"\0", 0) == {"a": []}

    # Sixty thousand decimals, each of which takes a kilobyte and some arithmetic.
    item = b"\x86\x10\x80\x10" + b"\x7f" * 1024 + b"\0"
    sql.execute("CREATE TABLE slow (payload bytea)")
    sql.execute("INSERT INTO slow VALUES (%s)", varint(2 * 60_000) + item * 60_000 + b"\0")
    sql.execute("SET statement_timeout = '500ms'")
    with expect.raises(expect.QUERY_CANCELED) as caught:
        sql.execute("SELECT pulsar.decode(%s, payload, 0) FROM slow", source.topic.name)
    assert "with schema version 0" in caught.value.diag.context
