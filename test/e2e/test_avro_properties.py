"""Random Avro schemas and values, judged by Avro's own library."""

import io
import json
import struct
import uuid
from datetime import timedelta
from decimal import Decimal

import avro.io
import avro.schema
import psycopg
import pytest

import random_values as values
from typed import Codec, varint

N_SCHEMAS = 150
N_VALUES = 4

# The library passes on the underlying values of logical types that it does not know.
pytestmark = pytest.mark.filterwarnings("ignore::avro.errors.IgnoredLogicalType")


def zigzag(number):
    return varint(number << 1 if number >= 0 else ~(number << 1))


def same(value):
    return value, value


class Types:
    """Each method gives a schema, and a function that makes a datum and its expected JSON."""

    def __init__(self, rng):
        self.rng = rng
        self.n_names = 0
        self.named = []
        self.depth = 0

    def define(self, kind, **attributes):
        self.n_names += 1
        return {"type": kind, "name": f"space{self.n_names % 2}.T{self.n_names}", **attributes}

    def boolean(self):
        return "boolean", lambda: same(self.rng.random() < 0.5)

    def integer(self):
        name, bits = self.rng.choice([("int", 32), ("long", 64)])
        return name, lambda: same(values.integer(self.rng, bits))

    def floating(self):
        name, size = self.rng.choice([("float", 4), ("double", 8)])
        return name, lambda: (n := values.floating(self.rng, size), values.Float(n, size))

    def string(self):
        return {"type": "string"}, lambda: same(values.text(self.rng))

    def binary(self):
        size = self.rng.randrange(5)
        schema = self.rng.choice(["bytes", self.define("fixed", size=size)])
        return schema, lambda: (data := self.rng.randbytes(size), values.hex_text(data))

    def enum(self):
        symbols = [f"S{n}" for n in range(self.rng.choice([1, 3, 200]))]
        return self.define("enum", symbols=symbols), lambda: same(self.rng.choice(symbols))

    def decimal(self):
        precision = self.rng.choice([1, 9, 18, 19, 38, 90])
        scale = self.rng.randint(0, precision)
        schema = self.rng.choice([{"type": "bytes"}, self.define("fixed", size=precision // 2 + 1)])

        def make():
            unscaled = self.rng.randrange(10 ** self.rng.randint(0, precision))
            return same(Decimal(f"{unscaled * self.rng.choice([1, -1])}e-{scale}"))

        return schema | {"logicalType": "decimal", "precision": precision, "scale": scale}, make

    def big_decimal(self):
        def make():
            unscaled, scale = values.integer(self.rng, 200), self.rng.randrange(70)
            size = max(unscaled, ~unscaled).bit_length() // 8 + 1
            data = zigzag(size) + unscaled.to_bytes(size, signed=True) + zigzag(scale)
            return data, Decimal(f"{unscaled}e-{scale}")

        return {"type": "bytes", "logicalType": "big-decimal"}, make

    def date(self):
        def make():
            day = values.EPOCH.date() + timedelta(self.rng.randint(-719162, 2932896))
            return day, day.isoformat()

        return {"type": "int", "logicalType": "date"}, make

    def time(self):
        kind, unit, step = self.rng.choice([("int", "millis", 1000), ("long", "micros", 1)])

        def make():
            micros = self.rng.randrange(0, 86400 * 10**6, step)
            time = (values.EPOCH + timedelta(microseconds=micros)).time()
            return time, f"{time:%H:%M:%S}{values.fraction_text(time.microsecond * 1000)}"

        return {"type": kind, "logicalType": f"time-{unit}"}, make

    def timestamp(self):
        unit, per_second = self.rng.choice([("millis", 10**3), ("micros", 10**6), ("nanos", 10**9)])
        prefix, zone = self.rng.choice([("", "+00:00"), ("local-", "")])

        def make():
            count = self.rng.randint(-9 * 10**9 * per_second, 9 * 10**9 * per_second)
            seconds, nanos = divmod(count * (10**9 // per_second), 10**9)
            instant = values.EPOCH + timedelta(seconds=seconds, microseconds=nanos // 1000)
            is_known = zone and unit != "nanos"
            return instant if is_known else count, values.timestamp_text(seconds, nanos, zone)

        return {"type": "long", "logicalType": f"{prefix}timestamp-{unit}"}, make

    def duration(self):
        def make():
            months, days, millis = (self.rng.randrange(10**6) for _ in range(3))
            seconds = f"{millis // 1000}{values.fraction_text(millis % 1000 * 10**6)}"
            return struct.pack("<3I", months, days, millis), f"P{months}M{days}DT{seconds}S"

        return self.define("fixed", size=12, logicalType="duration"), make

    def uuid(self):
        def make():
            made = uuid.UUID(int=self.rng.getrandbits(128))
            return made.bytes if schema["type"] == "fixed" else str(made), str(made)

        schema = self.rng.choice([{"type": "string"}, self.define("fixed", size=16)])
        return schema | {"logicalType": "uuid"}, make

    def several(self, make):
        """Recursive types have to end."""
        self.depth += 1
        made = [make() for _ in range(self.rng.randrange(4) if self.depth < 4 else 0)]
        self.depth -= 1
        return made

    def array(self, item=None):
        schema, make_item = item or self.any()

        def make():
            made = self.several(make_item)
            return [datum for datum, _ in made], [expected for _, expected in made]

        return {"type": "array", "items": schema}, make

    def map(self):
        schema, make_item = self.any()

        def make():
            made = {values.text(self.rng): item for item in self.several(make_item)}
            return {k: v[0] for k, v in made.items()}, {k: v[1] for k, v in made.items()}

        return {"type": "map", "values": schema}, make

    def record(self):
        def make():
            made = {name: make_field() for name, (_, make_field) in fields.items()}
            return {k: v[0] for k, v in made.items()}, {k: v[1] for k, v in made.items()}

        schema = self.define("record")
        self.named.append((schema["name"], make))
        names = self.rng.sample(
            ["a", "b", "id", "Id", "long_name", "_", "zz"], self.rng.randrange(7)
        )
        fields = {name: self.any() for name in names}
        return schema | {"fields": [{"name": k, "type": v[0]} for k, v in fields.items()]}, make

    def reference(self):
        """To any record so far, including those that contain it."""
        return self.array(self.rng.choice(self.named)) if self.named else self.record()

    def union(self):
        """No two branches are one kind of JSON, so the value tells the branch."""
        kinds = [
            [lambda: ("null", lambda: same(None))],
            [self.boolean],
            [self.integer],
            [self.string, self.enum, self.binary],
            [self.array, self.reference if self.named else self.array],
            [self.map, self.record],
        ]
        branches = [self.rng.choice(k)() for k in self.rng.sample(kinds, self.rng.randint(1, 4))]
        return [schema for schema, _ in branches], lambda: self.rng.choice(branches)[1]()

    def any(self):
        kinds = [self.boolean, self.integer, self.floating, self.string, self.binary, self.enum]
        kinds += [self.decimal, self.big_decimal, self.date, self.time, self.timestamp]
        kinds += [self.duration, self.uuid]
        if self.depth < 3:
            kinds += [self.array, self.map, self.record, self.reference, self.union] * 2
        self.depth += 1
        chosen = self.rng.choice(kinds)()
        self.depth -= 1
        return chosen


def write(schema, datum):
    output = io.BytesIO()
    avro.io.DatumWriter(schema).write(datum, avro.io.BinaryEncoder(output))
    return output.getvalue()


def read(schema, payload):
    source = io.BytesIO(payload)
    datum = avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(source))
    assert source.read() == b""
    return datum


def comparable(datum):
    """NaN equals nothing, and maps come back in another order."""
    if isinstance(datum, dict):
        return {key: comparable(value) for key, value in datum.items()}
    if isinstance(datum, list):
        return [comparable(item) for item in datum]
    return repr(datum + 0.0) if isinstance(datum, float) else datum


def cases(sql, purpose, n_schemas):
    sql.call("pause")
    for number in range(n_schemas):
        types = Types(values.seeded(f"{purpose} {number}"))
        definition, make = types.record() if number % 2 else types.any()
        schema = avro.schema.parse(json.dumps(definition))
        codec = Codec(sql, "avro", json.dumps(definition))
        for _ in range(N_VALUES):
            datum, expected = make()
            yield schema, codec, write(schema, datum), expected
    assert sql.warnings == []


def test_we_read_what_the_library_writes_and_it_reads_what_we_write(sql):
    for schema, codec, payload, expected in cases(sql, "avro", N_SCHEMAS):
        decoded = codec.decode(payload)
        assert decoded == expected, schema
        ours = codec.encode(decoded)
        assert comparable(read(schema, ours)) == comparable(read(schema, payload)), schema


def test_a_payload_that_is_cut_short_or_too_long_is_a_data_exception(sql):
    rng = values.seeded("cuts")
    for schema, codec, payload, _ in cases(sql, "damaged avro", N_SCHEMAS // 5):
        for damaged in (payload + b"\0", payload[: rng.randrange(len(payload) or 1)]):
            if damaged != payload:
                with pytest.raises(psycopg.DataError, match=r"invalid Avro data at byte \d+"):
                    print(schema, codec.decode(damaged))
