"""Random Protobuf descriptors and messages, judged by Protobuf's own library."""

import base64
import json

import pytest
from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    empty_pb2,
    field_mask_pb2,
    json_format,
    message_factory,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)
from google.protobuf.descriptor import FieldDescriptor as Field

import expect
import random_values as values
from typed import Codec, dumps, loads

N_SCHEMAS = 60
N_VALUES = 5

WELL_KNOWN_FILES = [any_pb2, duration_pb2, empty_pb2, field_mask_pb2]
WELL_KNOWN_FILES += [struct_pb2, timestamp_pb2, wrappers_pb2]
WELL_KNOWN = [
    f".{message.full_name}"
    for module in WELL_KNOWN_FILES
    for message in module.DESCRIPTOR.message_types_by_name.values()
]
INTEGERS = {
    **dict.fromkeys([Field.TYPE_INT32, Field.TYPE_SINT32, Field.TYPE_SFIXED32], (32, True)),
    **dict.fromkeys([Field.TYPE_INT64, Field.TYPE_SINT64, Field.TYPE_SFIXED64], (64, True)),
    **dict.fromkeys([Field.TYPE_UINT32, Field.TYPE_FIXED32], (32, False)),
    **dict.fromkeys([Field.TYPE_UINT64, Field.TYPE_FIXED64], (64, False)),
}
FLOATS = {Field.TYPE_FLOAT: 4, Field.TYPE_DOUBLE: 8}
KEYS = [*INTEGERS, Field.TYPE_BOOL, Field.TYPE_STRING]
NUMBERS = [*INTEGERS, *FLOATS, Field.TYPE_BOOL, Field.TYPE_ENUM]
FEATURES = descriptor_pb2.FeatureSet


def choose_type(rng, field, messages):
    field.type = rng.choice(
        [*NUMBERS, Field.TYPE_STRING, Field.TYPE_BYTES, *[Field.TYPE_MESSAGE] * 9]
    )
    if field.type == Field.TYPE_ENUM:
        field.type_name = ".base.Colour"
    elif field.type == Field.TYPE_MESSAGE:
        field.type_name = rng.choice(rng.choice([messages, WELL_KNOWN]))


def make_map(rng, message, field, messages):
    entry = message.nested_type.add(name=f"Field{field.number}Entry")
    entry.options.map_entry = True
    entry.field.add(name="key", number=1, label=Field.LABEL_OPTIONAL, type=rng.choice(KEYS))
    choose_type(rng, entry.field.add(name="value", number=2, label=Field.LABEL_OPTIONAL), messages)
    field.label, field.type, field.type_name = Field.LABEL_REPEATED, Field.TYPE_MESSAGE, entry.name


def vary_encoding(rng, syntax, field):
    is_packable = field.label == Field.LABEL_REPEATED and field.type in NUMBERS
    if syntax != "editions":
        if is_packable and rng.random() < 0.5:
            field.options.packed = rng.random() < 0.5
        if syntax == "proto2" and field.type == Field.TYPE_MESSAGE and rng.random() < 0.3:
            field.type = Field.TYPE_GROUP
    elif is_packable:
        field.options.features.repeated_field_encoding = rng.choice([1, 2])
    elif field.type == Field.TYPE_MESSAGE:
        field.options.features.message_encoding = rng.choice([1, 2])
    elif field.label == Field.LABEL_OPTIONAL and not field.HasField("oneof_index"):
        field.options.features.field_presence = rng.choice([FEATURES.EXPLICIT, FEATURES.IMPLICIT])


def add_fields(rng, syntax, message, messages):
    numbers = rng.sample([*range(1, 18), 2047, 2048, 2**29 - 1], rng.randrange(12))
    n_in_oneof = min(rng.randrange(4), len(numbers))
    if n_in_oneof:
        message.oneof_decl.add(name="choice")
    for index, number in enumerate(numbers):
        field = message.field.add(name=f"field_{number}", number=number, label=Field.LABEL_OPTIONAL)
        shape = (
            "oneof" if index < n_in_oneof else rng.choice(["one", "one", "many", "map", "optional"])
        )
        if shape == "map":
            make_map(rng, message, field, messages)
            continue
        choose_type(rng, field, messages)
        if shape == "oneof":
            field.oneof_index = 0
        elif shape == "many":
            field.label = Field.LABEL_REPEATED
        elif shape == "optional" and syntax == "proto3":
            field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{field.name}")
        vary_encoding(rng, syntax, field)


def well_known_files():
    serialized = (module.DESCRIPTOR.serialized_pb for module in WELL_KNOWN_FILES)
    return [descriptor_pb2.FileDescriptorProto.FromString(file) for file in serialized]


def random_files(rng):
    imported = well_known_files()
    base = descriptor_pb2.FileDescriptorProto(name="base.proto", package="base", syntax="proto3")
    colour = base.enum_type.add(name="Colour")
    for name, number in [("NONE", 0), ("RED", 1), ("BLACK", -5)]:
        colour.value.add(name=name, number=number)
    base.dependency.extend(file.name for file in imported)
    add_fields(rng, "proto3", base.message_type.add(name="Shared"), [".base.Shared"])

    main = descriptor_pb2.FileDescriptorProto(name="main.proto", package="a.b")
    main.syntax = rng.choice(["proto2", "proto3", "editions"])
    if main.syntax == "editions":
        main.edition = descriptor_pb2.EDITION_2023
    main.dependency.extend(file.name for file in [*imported, base])
    root = main.message_type.add(name="Root")
    for message in (root, root.nested_type.add(name="Inner")):
        add_fields(rng, main.syntax, message, [".base.Shared", ".a.b.Root", ".a.b.Root.Inner"])
    return [*imported, base, main]


def definition_of(files, root):
    serialized = descriptor_pb2.FileDescriptorSet(file=files).SerializeToString()
    return json.dumps(
        {
            "fileDescriptorSet": base64.b64encode(serialized).decode(),
            "rootMessageTypeName": root,
            "rootFileDescriptorName": "main.proto",
        }
    )


def class_in(pool, name):
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def scalar(rng, field):
    if field.type in INTEGERS:
        bits, signed = INTEGERS[field.type]
        return values.integer(rng, bits, signed=signed)
    if field.type in FLOATS:
        return values.floating(rng, FLOATS[field.type])
    return {
        Field.TYPE_BOOL: rng.random() < 0.5,
        Field.TYPE_ENUM: rng.choice([0, 1, -5, 77]),
        Field.TYPE_STRING: values.text(rng),
        Field.TYPE_BYTES: rng.randbytes(rng.randrange(3)),
    }[field.type]


def is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def fill_well_known(rng, message, depth):
    """Returns False for a type whose fields may have any values."""
    name = message.DESCRIPTOR.full_name.removeprefix("google.protobuf.")
    if name in ("Timestamp", "Duration"):
        sign = rng.choice([1, -1])
        message.seconds = sign * rng.choice([0, rng.randrange(6 * 10**10)])
        message.nanos = rng.choice([0, rng.randrange(10**9)]) * (sign if name == "Duration" else 1)
    elif name == "Value":
        json_format.ParseDict(rng.choice([None, 1.5, "a", False, [[], 2], {"k": {}}]), message)
    elif name == "Any":
        inner = class_in(message.DESCRIPTOR.file.pool, rng.choice([".a.b.Root", *WELL_KNOWN])[1:])()
        fill(rng, inner, depth + 1)
        message.type_url, message.value = (
            f"x/{inner.DESCRIPTOR.full_name}",
            inner.SerializeToString(),
        )
    return name in ("Timestamp", "Duration", "Value", "Any")


def fill(rng, message, depth=0):
    message.SetInParent()
    if fill_well_known(rng, message, depth) or depth > 3:
        return
    for field in message.DESCRIPTOR.fields:
        held = getattr(message, field.name)
        for _ in range(rng.randrange(3)):
            if is_map(field):
                key_field, value_field = field.message_type.fields
                if value_field.message_type:
                    fill(rng, held[scalar(rng, key_field)], depth + 1)
                else:
                    held[scalar(rng, key_field)] = scalar(rng, value_field)
            elif field.message_type:
                fill(
                    rng,
                    held.add() if field.is_repeated else getattr(message, field.name),
                    depth + 1,
                )
            elif field.is_repeated:
                held.append(scalar(rng, field))
            else:
                setattr(message, field.name, scalar(rng, field))


def expected_value(field, value):
    if field.message_type:
        return expected_json(value)
    if field.type == Field.TYPE_ENUM:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else value
    if field.type in FLOATS:
        return values.Float(value, FLOATS[field.type])
    return values.hex_text(value) if field.type == Field.TYPE_BYTES else value


def expected_field(field, held):
    if is_map(field):
        value_field = field.message_type.fields[1]
        return {
            key if isinstance(key, str) else json.dumps(key): expected_value(value_field, held[key])
            for key in held
        }
    if field.is_repeated:
        return [expected_value(field, value) for value in held]
    return expected_value(field, held)


def expected_json(message):
    """What the manual says, from the library's own reading of a message."""
    descriptor = message.DESCRIPTOR
    name = descriptor.full_name.removeprefix("google.protobuf.")
    fields = {
        field.name: expected_field(field, getattr(message, field.name))
        for field in descriptor.fields
        if name != "Value" and (not field.has_presence or message.HasField(field.name))
    }
    if name == "Timestamp":
        return values.timestamp_text(message.seconds, message.nanos, "+00:00")
    if name == "Duration":
        sign = "-" if min(message.seconds, message.nanos) < 0 else ""
        return f"PT{sign}{abs(message.seconds)}{values.fraction_text(abs(message.nanos))}S"
    if name == "Value":
        return loads(json_format.MessageToJson(message))
    if name == "Any":
        inner = class_in(descriptor.file.pool, message.type_url[2:]).FromString(message.value)
        is_object = inner.DESCRIPTOR.name in ("Root", "Empty")
        contents = expected_json(inner) if is_object else {"value": expected_json(inner)}
        return {"@type": message.type_url} | contents
    is_wrapper = name != descriptor.full_name and len(fields) == 1
    return fields.popitem()[1] if is_wrapper else fields


def compiled(sql, files, root):
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return Codec(sql, "protobuf_native", definition_of(files[::-1], root)), class_in(pool, root)


def test_we_read_what_the_library_writes_and_it_reads_what_we_write(sql):
    sql.call("pause")
    for number in range(N_SCHEMAS):
        rng = values.seeded(f"protobuf {number}")
        files = random_files(rng)
        codec, root = compiled(sql, files, "a.b.Root")
        for _ in range(N_VALUES):
            fill(rng, message := root())
            payload = message.SerializeToString()
            decoded = codec.decode(payload)
            assert decoded == expected_json(message), files[-1]

            ours = codec.encode(decoded)
            assert decoded == expected_json(root.FromString(ours)), files[-1]
            assert len(ours) == len(payload) or "@type" in dumps(decoded), files[-1]
    assert sql.warnings == []


def test_joined_payloads_are_merged_as_the_library_does(sql):
    sql.call("pause")
    for number in range(N_SCHEMAS // 2):
        rng = values.seeded(f"merged protobuf {number}")
        files = random_files(rng)
        for message in (*files[-1].message_type, *files[-1].message_type[0].nested_type):
            for field in message.field:  # Two valid values of these need not merge into one.
                if field.type_name in (".google.protobuf.Any", ".google.protobuf.Duration"):
                    field.type_name = ".google.protobuf.Empty"
                elif field.type_name == ".base.Shared":
                    field.type_name = ".a.b.Root"
        codec, root = compiled(sql, files, "a.b.Root")
        messages = [root() for _ in range(3)]
        for message in messages:
            fill(rng, message)
        payload = b"".join(message.SerializeToString() for message in messages)
        assert codec.decode(payload) == expected_json(root.FromString(payload)), files[-1]


@pytest.fixture
def order(sql):
    """The codec of a proto2 message that has something of everything."""
    file = descriptor_pb2.FileDescriptorProto(name="main.proto", package="shop")
    message = file.message_type.add(name="Order", oneof_decl=[{"name": "payment"}])
    message.field.add(name="order_id", number=1, label=Field.LABEL_REQUIRED, type=Field.TYPE_UINT64)
    message.field.add(name="sizes", number=2, label=Field.LABEL_REPEATED, type=Field.TYPE_SINT32)
    message.field.add(name="card", number=3, type=Field.TYPE_STRING, oneof_index=0)
    message.field.add(name="cash", number=4, type=Field.TYPE_BOOL, oneof_index=0)
    message.field.add(name="next", number=5, type_name="Order")
    message.field.add(name="wait", number=6, type_name=".google.protobuf.Duration")
    message.field.add(name="extra", number=7, type_name=".google.protobuf.Any")
    sql.call("pause")
    return Codec(sql, "protobuf_native", definition_of([file, *well_known_files()], "shop.Order"))


def test_forms_that_the_library_does_not_write(order):
    unknown = bytes.fromhex("7805 790000000000000000 7a0100 7b08017b7c7c 7d00000000")
    assert order.decode(b"\x08\x01\x10\x01\x12\x02\x04\x05\x10\x00" + unknown) == {
        "order_id": 1,
        "sizes": [-1, 2, -3, 0],
    }
    assert order.decode(b"\x08\x01\x1a\x02\xff\x00")["card"] == "\\xff\\x00"
    assert order.decode(b"\x08\x01\x32\x0d\x08\x01\x10" + b"\xff" * 9 + b"\x01")["wait"] == {
        "seconds": 1,
        "nanos": -1,
    }

    foreign = {"@type": "x/other.Type", "value": "\\x0801"}
    given = {"orderId": str(2**64 - 1), "card": None, "wait": "1 day -00:00:00.5", "extra": foreign}
    assert order.decode(order.encode(given)) == {
        "order_id": 2**64 - 1,
        "sizes": [],
        "wait": "PT86399.5S",
        "extra": foreign,
    }


def test_damage_and_misfits_say_where(order):
    for payload, problem in [
        (b"", 'byte 0: required field "shop.Order.order_id" is missing'),
        (b"\x08\x01\x1a\x05ab", "byte 4: a value of length 5 runs past the end"),
        (b"\x08\x01\x2a\x01\x08", "byte 5: an integer runs past the end"),
        (b"\x0a\x00", 'byte 0: field "order_id" has wire type 2, not 0'),
        (b"\x08\x01\x00", "byte 2: a field's number is out of range"),
        (b"\x08\x01\x7e", "byte 2: there is no wire type 6"),
        (b"\x08\x01\x7c", "byte 2: group 15 ends without having begun"),
        (b"\x08\x01\x7b\x74", "byte 3: group 14 ends within group 15"),
        (b"\x7b" * 100_000, "nested more than 1000 deep"),
    ]:
        with expect.raises(expect.INVALID_BINARY_REPRESENTATION) as caught:
            order.decode(payload)
        assert problem in caught.value.diag.message_primary

    for fields, problem in [
        (
            {"order_id": -1},
            '"order_id" of the payload does not fit the schema: expected an integer',
        ),
        ({"sizes": [1, 2**31]}, '"sizes[1]"'),
        ({"card": "a", "cash": True}, "another field of its oneof is set"),
        ({"next": {}}, '"next.order_id" of the payload does not fit the schema: it is missing'),
        ({"orderId": 2}, "two names"),
        ({"colour": 1}, '"colour" of the payload does not fit the schema: the schema has no such'),
        ({"wait": "1 month"}, "cannot have months"),
        ({"extra": {"@type": "x/other.Type", "a": 1}}, "the schema lacks its type"),
    ]:
        with expect.raises(expect.INVALID_PARAMETER_VALUE) as caught:
            order.encode({"order_id": 1} | fields)
        assert problem in caught.value.diag.message_primary
