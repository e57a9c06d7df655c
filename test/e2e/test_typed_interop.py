"""Typed messages to and from the official clients."""

import json
import struct
from decimal import Decimal

import pulsar.schema as python_schema
import pytest

import expect
from typed import decode_next, decode_stored, dumps, jsonb, loads, record

pytest_plugins = ["java_fixture"]

ORDER = {"item": "tea", "quantity": 3}
INVOICE = {
    "id": -(2**63),
    "rate": "NaN",
    "state": "PAID",
    "total": Decimal("12345678901234567890.50"),
    "signature": "\\x00ff",
    "customer": "00000000-0000-0001-0000-000000000002",
    "due": "2024-02-29",
    "cutoff": "17:30:00",
    "printed": "2024-02-29T01:02:03.456",
    "issued": "2024-02-29T01:02:03.456789+00:00",
    "lines": [ORDER],
    "taxes": {"vat": 19},
}

# What each of the Java client's samples decodes to: its key and its value.
SAMPLES = {
    "avro:invoice": (None, INVOICE | {"note": None}),
    "json:invoice": (None, INVOICE),
    "key_value:inline": (7, ORDER),
    "key_value:separated": (ORDER, ORDER),
    "key_value:tombstone": ("7", None),
    "boolean:": (None, True),
    "int8:": (None, -2),
    "int16:": (None, -300),
    "int32:": (None, -70_000),
    "int64:": (None, 2**63 - 1),
    "float:": (None, Decimal("0.1")),
    "double:": (None, Decimal("-0.1")),
    "date:": (None, "2024-02-29T01:02:03.456+00:00"),
    "time:": (None, "01:02:03.456"),
    "timestamp:": (None, "2024-02-29T01:02:03.456+00:00"),
    "instant:": (None, "2024-02-29T01:02:03.456789123+00:00"),
    "local_date:": (None, "2024-02-29"),
    "local_time:": (None, "01:02:03.456789123"),
    "local_date_time:": (None, "2024-02-29T01:02:03.456789123"),
}


def echo(sql, java, topic, sample):
    """Java publishes a sample, and we send back what we have decoded. Returns that."""
    kind = sample.split(":")[0]
    sql.call("create_subscription", sample, topic.name)
    described = java.publish_sample(topic.name, sample)
    query = (
        "SELECT pulsar.decode_key(m)::text, pulsar.decode(m)::text"
        " FROM pulsar.txn_receive(%s, wait => '1 minute') m"
    )
    key, value = map(loads, sql.row(query, sample))

    sql.call("set_schema", topic.name, kind)
    sent = value | {"signature": "AP8="} if kind == "json" else value  # JSON goes out as it is.
    key_text = key if key is None or isinstance(key, str) else dumps(key)
    sql.send(topic.name, None if sent is None else jsonb(sent), key=key_text)

    with java.subscribe(topic.name, "typed", schema=sample) as consumer:
        theirs, ours = consumer.receive(), consumer.receive()
    assert theirs.value == ours.value == described, sample
    assert theirs.schema_version == ours.schema_version == bytes(8), sample
    assert kind == "json" or "separated" in sample or theirs.payload == ours.payload, sample
    assert "inline" in sample or theirs.binary_key == ours.binary_key, sample

    with java.subscribe(topic.name, "auto", schema="auto") as consumer:
        theirs, ours = consumer.receive(), consumer.receive()
    assert kind == "json" or theirs.value == ours.value, sample
    return key, value


def test_each_sample_of_the_java_client_comes_and_goes(sql, java, new_topic, namespace):
    namespace.enforce_schemas()
    for sample, expected in SAMPLES.items():
        assert echo(sql, java, new_topic(namespace=namespace), sample) == expected, sample
    assert sql.warnings == []


def test_native_protobuf_comes_and_goes(sql, java, topic):
    _, value = echo(sql, java, topic, "protobuf_native:type")
    assert (value["name"], value["syntax"], value["oneofs"]) == ("Zürich", "SYNTAX_PROTO2", [])
    assert [(field["kind"], field["number"]) for field in value["fields"]] == [("TYPE_BYTES", -1)]
    assert value["options"][0]["value"] == {
        "@type": "type.googleapis.com/google.protobuf.SourceContext",
        "file_name": "a",
    }


def test_a_key_value_schema_of_our_own_suits_the_java_client(sql, java, new_topic):
    order = {"type": "avro", "schema": json.loads(java.definition("avro"))}
    topic = new_topic(5)
    definition = {"key": order, "value": order | {"type": "json"}, "encoding": "separated"}
    sql.call("set_schema", topic.name, "key_value", json.dumps(definition))
    sql.call("txn_wait", sql.send(topic.name, jsonb(ORDER), key=json.dumps(ORDER)))
    described = java.publish_sample(topic.name, "key_value:separated")
    with java.subscribe(topic.name, "typed", schema="key_value:separated") as consumer:
        ours, theirs = consumer.receive(), consumer.receive()
    assert (ours.value, ours.key, ours.partition) == (described, theirs.key, theirs.partition)

    for payload, key, part in [({}, "{}", "key"), ({}, json.dumps(ORDER), "payload")]:
        with expect.raises(expect.INVALID_PARAMETER_VALUE) as caught:
            sql.send(topic.name, jsonb(payload), key=key)
        assert f'field "quantity" of the {part}' in caught.value.diag.message_primary


def pair(key, value):
    return b"".join(struct.pack(">i", len(half)) + half for half in (key, value))


def test_debeziums_prefix_and_halves_without_a_schema(sql, new_source):
    half = {
        "type": "avro",
        "schema": record("Key", id="int"),
        "properties": {"__AVRO_READ_OFFSET__": "5"},
    }
    prefixed, plain = new_source(), new_source()
    definition = {"key": half, "value": half, "encoding": "separated"}
    sql.call("set_schema", prefixed.topic.name, "key_value", json.dumps(definition))
    sql.send(prefixed.topic.name, b"\0\0\0\0\x09\x04", key=b"\0\0\0\0\x08\x02")
    sql.send(prefixed.topic.name, jsonb({"id": 2}), key='{"id": 1}')
    definition = {"key": {"type": "bytes"}, "value": {"type": "bytes"}}
    sql.call("set_schema", plain.topic.name, "key_value", json.dumps(definition))
    sql.send(plain.topic.name, pair(b"\xff", b'{"payload": 1}'))

    messages = prefixed.take(sql, 2) + plain.take(sql)
    assert messages[1].payload == b"\0\0\0\0\0\x04"
    query = "SELECT pulsar.decode_key(%s, %s, %s, %s)"
    keys = [sql.value(query, m.topic, m.key, m.payload, m.schema_version) for m in messages]
    assert keys == [{"id": 1}, {"id": 1}, "\\xff"]
    assert [decode_stored(sql, m) for m in messages] == [{"id": 2}, {"id": 2}, {"payload": 1}]


class Reading(python_schema.Record):
    sensor = python_schema.String()
    value = python_schema.Long()
    tags = python_schema.Array(python_schema.String())


class LaterReading(python_schema.Record):
    unit = python_schema.String(default=None, required_default=True)
    sensor = python_schema.String()
    value = python_schema.Long()
    tags = python_schema.Array(python_schema.String())


@pytest.mark.parametrize("kind", ["avro", "json"])
def test_the_python_client_with_an_evolving_schema(sql, judge, source, kind):
    schema_of = python_schema.AvroSchema if kind == "avro" else python_schema.JsonSchema
    name = source.topic.name
    first = {"sensor": "a\0", "value": 2**63 - 1, "tags": ["ü"]}
    second = {"unit": "K", "sensor": None, "value": -1, "tags": []}
    LaterReading.__name__ = Reading.__name__
    for kind_of_record, fields in [(Reading, first), (LaterReading, second)]:
        producer = judge.client.create_producer(name, schema=schema_of(kind_of_record))
        producer.send(kind_of_record(**fields))
        producer.close()
    assert decode_next(sql, source.subscription) == first | {"sensor": "a\\x00"}
    assert decode_next(sql, source.subscription) == second

    sql.call("set_schema", name, kind)
    sql.send(name, jsonb({"sensor": "b", "value": 7, "unit": "C", "tags": ["x"]}))
    with judge.subscribe(name, schema=schema_of(LaterReading)) as consumer:
        received = [consumer.receive(60_000) for _ in range(3)]
        assert received[2].value() == LaterReading(sensor="b", value=7, unit="C", tags=["x"])
    assert len(source.topic.admin.schemas(name)) == 2


def test_a_tables_rows_reach_auto_consume(sql, java, topic):
    sql.execute("""
        CREATE TABLE "Order lines" (
            id bigint PRIMARY KEY, "unit price" numeric(9, 2), at timestamptz, tags text[],
            doc jsonb, uid uuid, weight numeric);
        INSERT INTO "Order lines" VALUES
            (1, 0.97, '1970-01-01 00:00:01Z', '{a,NULL}', '{"b": 1}', NULL, 1.250)
    """)
    sql.execute(
        """SELECT pulsar.set_schema(%s, 'avro', pulsar.avro_schema('"Order lines"'))""", topic.name
    )
    sql.execute(
        'SELECT pulsar.txn_send(%s, to_jsonb(t), key => id) FROM "Order lines" t', topic.name
    )
    with java.subscribe(topic.name, "auto", schema="auto") as consumer:
        message = consumer.receive()
    assert message.key == "1"
    assert json.loads(message.value) == {
        "id": 1,
        "unit_price": "a",  # Java prints the bytes of 97 so.
        "at": 1_000_000,
        "tags": ["a", None],
        "doc": '{"b": 1}',
        "uid": None,
        "weight": "1.250",
    }


def test_a_database_that_is_not_in_utf8(broker, new_database, new_topic):
    db = new_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    db.add_server(broker.service_url)
    sql = db.connect()
    topic, plain = new_topic(), new_topic()
    definition = record(text="string", euro=("string", "€"), raw=("bytes", "\xff"))
    sql.call("create_subscription", "s", topic.name)
    sql.call("set_schema", topic.name, "avro", json.dumps(definition))
    sql.execute("""SELECT pulsar.txn_send(%s, '{"text": "ü"}'::jsonb)""", topic.name)
    assert topic.judge.first(topic.name)[0].payload == b"\x04\xc3\xbc\x06\xe2\x82\xac\x02\xff"
    assert decode_next(sql, "s") == {"text": "ü", "euro": "\\xe2\\x82\\xac", "raw": "\\xff"}

    payload = '["ü€", "\\u00fc\\u20ac\\ud83d\\ude00"]'.encode()
    assert loads(sql.value("SELECT pulsar.decode(%s, %s)::text", plain.name, payload)) == [
        "ü\\xe2\\x82\\xac",
        "ü\\xe2\\x82\\xac\\xf0\\x9f\\x98\\x80",
    ]
