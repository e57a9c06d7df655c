"""Which schema an encoded message is delivered with, when schemas change or are refused."""

import json

import pytest

import expect
from rig.waiting import wait_until
from typed import decode_next, jsonb, record

pytest_plugins = ["java_fixture"]

INCOMPATIBLE_SCHEMA = "PS118"

FIRST = record(id="int")
SECOND = record(note=("string", "none"), id="int")
INCOMPATIBLE = record(note="string", id="int")


def set_avro(sql, topic, definition):
    sql.call("set_schema", topic.name, "avro", json.dumps(definition))


def read_as_auto_consume(java, topic, count):
    with java.subscribe(topic.name, "auto", "exclusive", schema="auto") as consumer:
        messages = [consumer.receive() for _ in range(count)]
    return [(m.schema_version[-1], json.loads(m.value)) for m in messages]


def wait_for_error(sql, text):
    query = "SELECT error FROM pulsar.backlog WHERE state = 'blocked' AND blocked_by IS NULL"
    wait_until(lambda: any(text in error for error in sql.column(query)), f"an error with {text}")


@pytest.mark.both_modes
def test_a_schema_changes_with_a_backlog_and_under_open_transactions(db, sql, java, topic):
    late = db.connect()
    set_avro(sql, topic, FIRST)
    sql.call("pause")
    sql.send(topic.name, jsonb({"id": 1}))
    with late.transaction():
        late.send(topic.name, jsonb({"id": 4}))
        with sql.transaction():
            sql.send(topic.name, jsonb({"id": 2}))
            set_avro(sql, topic, SECOND)
            sql.send(topic.name, jsonb({"id": 3}))
            with sql.transaction(rollback=True):
                set_avro(sql, topic, INCOMPATIBLE)
                sql.send(topic.name, jsonb({"id": 0, "note": "undone"}))
    sql.send(topic.name, jsonb({"id": 5, "note": "last"}))
    sql.call("resume")

    assert read_as_auto_consume(java, topic, 5) == [
        (0, {"id": 1}),
        (0, {"id": 2}),
        (1, {"id": 3, "note": "none"}),
        (0, {"id": 4}),
        (1, {"id": 5, "note": "last"}),
    ]
    assert len(topic.admin.schemas(topic.name)) == 2


@pytest.mark.both_modes
def test_a_refused_schema_blocks_only_from_its_first_message_on(sql, java, topic):
    sql.call("pause")
    set_avro(sql, topic, FIRST)
    before = sql.send(topic.name, jsonb({"id": 1}))
    set_avro(sql, topic, INCOMPATIBLE)
    refused = sql.send(topic.name, jsonb({"id": 2, "note": "kept"}))
    sql.call("resume")
    sql.call("txn_wait", before)
    with expect.raises(INCOMPATIBLE_SCHEMA):
        sql.call("txn_wait", refused)

    # The broker takes this one, but the message does not fit it.
    set_avro(sql, topic, record(note=("int", 0), id="int"))
    wait_for_error(sql, 'field "note" of the payload does not fit')

    # A retry between these steps would register one of the earlier schemas again.
    sql.call("pause")
    wait_until(lambda: not topic.stats()["publishers"], "the producer to close")
    topic.admin.delete_schemas(topic.name)
    topic.admin.upload_schema(topic.name, "AVRO", json.dumps(FIRST))
    set_avro(sql, topic, SECOND)
    sql.call("resume")

    sql.send(topic.name, jsonb({"id": 3}))
    assert read_as_auto_consume(java, topic, 3) == [
        (0, {"id": 1}),
        (1, {"id": 2, "note": "kept"}),
        (1, {"id": 3, "note": "none"}),
    ]


@pytest.mark.both_modes
def test_a_large_transaction_is_encoded_anew_exactly_once(db, sql, new_source):
    """It has too many parts to be read ahead, and its producers open with the refused schema."""
    source = new_source(3)
    topic = source.topic
    topic.admin.upload_schema(topic.name, "AVRO", json.dumps(FIRST))
    set_avro(sql, topic, INCOMPATIBLE)
    sql.execute(
        "SELECT pulsar.txn_send(%s, jsonb_build_object('id', n, 'note', repeat('x', 50000)), n)"
        " FROM generate_series(1, 200) n",
        topic.name,
    )
    wait_for_error(sql, "chema")
    set_avro(sql, topic, FIRST)
    db.wait_for_delivery()
    assert sorted(decode_next(sql, source.subscription)["id"] for _ in range(200)) == [
        *range(1, 201)
    ]
    assert source.remaining(sql) == []


def test_a_topic_and_its_partition_in_one_delivery_with_two_schemas(sql, new_source):
    source = new_source(1)
    topic = source.topic
    names = [topic.name, f"{topic.name}-partition-0"]
    for order in (names, names[::-1]):
        with sql.transaction():
            for name, definition in zip(order, (FIRST, SECOND), strict=True):
                set_avro(sql, topic, definition)
                sql.send(name, jsonb({"id": 1}))
        assert [m.schema_version for m in source.take(sql, 2)] == [0, 1]


def test_encoding_anew_keeps_a_unions_branch_and_warns_of_a_loss(cluster, sql, source):
    def events(**more):
        kinds = [record("Made", id="int"), record("Gone", id="int")]
        return record(event=[*kinds, record("Sent", id="int", by="string")], **more)

    position = cluster.log_position()
    source.topic.admin.upload_schema(source.topic.name, "AVRO", json.dumps(events()))
    set_avro(sql, source.topic, events(note="string"))
    for event in ({"id": 1, "by": "a"}, {"Gone": {"id": 1}}):
        sql.send(source.topic.name, jsonb({"event": event, "note": "lost"}))
    wait_for_error(sql, "chema")
    sql.call("set_schema", source.topic.name, "avro")
    assert [m.payload for m in source.take(sql, 2)] == [b"\x04\x02\x02a", b"\x02\x02"]
    assert 'lose their field "note"' in cluster.log(position)


def test_a_schema_that_the_broker_cannot_parse_is_replaced_too(sql, source):
    set_avro(sql, source.topic, record("no name", id="int"))
    assert sql.warnings == [expect.INVALID_PARAMETER_VALUE]
    sql.send(source.topic.name, jsonb({"id": 1}))
    wait_for_error(sql, "")
    set_avro(sql, source.topic, SECOND)
    assert decode_next(sql, source.subscription) == {"id": 1, "note": "none"}


def test_waiting_json_loses_no_field_to_a_later_schema(sql, topic):
    sql.call("pause")
    sql.send(topic.name, jsonb({"id": 1, "colour": "red"}))
    set_avro(sql, topic, FIRST)
    sql.call("resume")
    wait_for_error(sql, 'field "colour" of the payload does not fit')


def test_messages_follow_a_topic_to_another_type(sql, new_source):
    """What was sent as JSON before the topic had its schema here must not go out as Avro."""
    avro_source, json_source = new_source(), new_source()
    avro_topic, json_topic = avro_source.topic, json_source.topic
    with_bytes = record(id="int", raw="bytes")
    json_topic.admin.upload_schema(json_topic.name, "JSON", json.dumps(with_bytes))

    sql.call("pause")
    sql.send(avro_topic.name, jsonb({"id": 1}))
    set_avro(sql, avro_topic, SECOND)
    set_avro(sql, json_topic, with_bytes)
    sql.send(json_topic.name, jsonb({"id": 2, "raw": "\\x00ff"}))
    sql.call("resume")
    wait_for_error(sql, "chema")
    sql.call("set_schema", json_topic.name, "json")

    assert decode_next(sql, avro_source.subscription) == {"id": 1, "note": "none"}
    assert json.loads(json_source.take(sql)[0].payload) == {"id": 2, "raw": "AP8="}


def test_prepare_a_correlation_id_and_a_dump_keep_the_schema(db, sql, java, topic, new_database):
    set_avro(sql, topic, FIRST)
    sql.send(topic.name, jsonb({"id": 1}), key=7, correlation_id="c")
    set_avro(sql, topic, SECOND)
    sql.send(topic.name, jsonb({"id": 2}), correlation_id="c")
    sql.call("txn_prepare_commit", "c")
    sql.call("txn_commit", "c")

    sql.call("pause")
    sql.send(topic.name, jsonb({"id": 3}))
    set_avro(sql, topic, FIRST)
    restored = new_database()
    restored.restore(db.dump())
    copy = restored.connect()
    copy.call("take_over")
    copy.call("resume")
    assert [version for version, _ in read_as_auto_consume(java, topic, 3)] == [0, 1, 1]


def test_set_schema_says_why_it_cannot_take_the_brokers(sql, topic):
    with expect.raises(expect.INVALID_PARAMETER_VALUE) as caught:
        sql.call("set_schema", topic.name, "avro")
    assert "has no schema" in caught.value.diag.message_detail

    topic.admin.upload_schema(topic.name, "JSON", json.dumps(FIRST))
    with expect.raises(expect.INVALID_PARAMETER_VALUE) as caught:
        sql.call("set_schema", topic.name, "avro")
    assert 'of type "json"' in caught.value.diag.message_detail

    sql.call("set_schema", topic.name, "json")
    assert json.loads(sql.value("SELECT definition FROM pulsar.schemas")) == FIRST
