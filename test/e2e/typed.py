"""What the tests of typed messages share."""

import json
from decimal import Decimal

from psycopg.types.json import Jsonb


def loads(text):
    """Keeps every digit."""
    return None if text is None else json.loads(text, parse_float=Decimal)


def dumps(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)}: {dumps(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(dumps, value)) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def jsonb(value):
    return Jsonb(value, dumps=dumps)


def record(name="Order", **fields):
    """An Avro schema. A field is a type, or a tuple of that and its default."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            {"name": key, "type": spec[0], "default": spec[1]}
            if isinstance(spec, tuple)
            else {"name": key, "type": spec}
            for key, spec in fields.items()
        ],
    }


def decode_next(sql, subscription, function="decode"):
    """Receives, decodes and acknowledges one message."""
    query = (
        f"SELECT pulsar.{function}(m)::text, pulsar.txn_ack(m.id)"
        " FROM pulsar.txn_receive(%s, wait => '1 minute') m"
    )
    return loads(sql.row(query, subscription)[0])


def decode_stored(sql, message, *, with_time=True):
    query = "SELECT pulsar.decode(%s, %s, %s, %s)::text"
    time = message.publish_time if with_time else None
    return loads(sql.value(query, message.topic, message.payload, message.schema_version, time))


def varint(number):
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


class Codec:
    """Encodes and decodes by one schema, with no broker: the server must be paused."""

    def __init__(self, sql, kind, definition):
        self.sql = sql
        sql.call("set_schema", "typed", kind, definition)
        data = definition.encode()
        number = {"json": 2, "avro": 4, "protobuf_native": 20}[kind]
        self.version = sql.value(
            """INSERT INTO pulsar.registry_schemas
               SELECT id, 'persistent://public/default/typed',
                      (SELECT count(*) FROM pulsar.registry_schemas),
                      1, now(), now(), 0, true, %s
               FROM pulsar.servers RETURNING version""",
            b"\x0a\x00\x1a" + varint(len(data)) + data + bytes([0x20, number]),
        )

    def decode(self, payload):
        query = "SELECT pulsar.decode('typed', %s, %s)::text"
        return loads(self.sql.value(query, payload, self.version))

    def encode(self, value):
        with self.sql.transaction(rollback=True):
            self.sql.send("typed", jsonb(value))
            return self.sql.value("SELECT payload FROM pulsar.txn_messages()")
