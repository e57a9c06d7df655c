"""Topics as foreign tables: columns, pushdown, rescans, INSERT, COPY and IMPORT FOREIGN SCHEMA."""

import base64
import json
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from google.protobuf import descriptor_pb2
from pulsar import schema

import expect
from rig.judge import Outgoing
from scanning import create_table, read, scan_node, wait_until_no_readers
from typed import jsonb, record


class Order(schema.Record):
    id = schema.Long(required=True)
    note = schema.String()


@pytest.fixture
def role(db, sql):
    name = f"{db.name}_user"
    sql.execute(f"CREATE ROLE {name} LOGIN; GRANT CREATE ON SCHEMA public TO {name}")
    return name


def columns_of(sql, table):
    query = """SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
               WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""
    return dict(sql.rows(query, table))


def own_columns(sql, table):
    """Without those that every imported table has."""
    return dict(list(columns_of(sql, table).items())[:-9])


def test_fields_are_read_as_jsonb_populate_record_does(sql, topic):
    values = [
        {"id": 1, "total": 9.5, "tags": ["a", None], "doc": "s", "pair": {"x": 1}, "Odd name": 2},
        {"id": "2", "total": None, "doc": {"a": [1]}, "key": "a field", "unknown": 1},
    ]
    topic.publish([Outgoing(json.dumps(value).encode(), "7") for value in values])
    topic.publish([Outgoing(None, "8")])
    sql.execute(f"""
        CREATE TYPE pair AS (x int, y text);
        CREATE TABLE shape (
            id bigint, total numeric(5, 2), tags text[], doc jsonb, pair pair, key text);
        CREATE FOREIGN TABLE t (
            gone int, id bigint, total numeric(5, 2), tags text[], doc jsonb, pair pair, key text,
            odd int OPTIONS (field 'Odd name'), number bigint OPTIONS (meta 'key'),
            whole jsonb OPTIONS (meta 'value')
        ) SERVER pulsar OPTIONS (topic '{topic.name}');
        ALTER FOREIGN TABLE t DROP gone""")
    populated = read(sql, topic, "jsonb_populate_record(NULL::shape, pulsar.decode(m))::text")
    assert sql.column("SELECT (id, total, tags, doc, pair, key)::text FROM t") == [
        *populated[:2],
        "(,,,,,)",
    ]
    assert sql.rows("SELECT odd, number, whole FROM t") == [
        (2, 7, values[0]),
        (None, 7, values[1]),
        (None, 8, None),
    ]
    assert sql.value("SELECT to_jsonb(t) FROM t LIMIT 1")["odd"] == 2


def test_undecodable_messages(sql, topic):
    payloads = [b'{"n": 1, "p": 1}', b"\xff", b"[]", b'{"n": "x", "p": 2}', b'{"n": 3, "p": -1}']
    topic.publish([Outgoing(payload, str(n)) for n, payload in enumerate(payloads)])
    sql.execute("CREATE DOMAIN positive AS int CHECK (VALUE > 0)")
    create_table(sql, topic, "n int, p positive")
    ids = read(sql, topic, "id")
    for key, sqlstate in {1: "22P03", 2: "22023", 3: "22P02", 4: "23514"}.items():
        with expect.raises(sqlstate) as caught:
            sql.rows(f"SELECT n, p FROM t WHERE key = '{key}'")
        assert ids[key] in caught.value.diag.context
        assert "on_error" in caught.value.diag.message_hint
    assert sql.value("SELECT count(key) FROM t") == 5

    sql.execute("ALTER FOREIGN TABLE t OPTIONS (ADD on_error 'null')")
    assert sql.rows("SELECT n, p, body IS NULL AS b FROM t") == [
        (1, 1, False),
        (None, None, True),
        (None, None, False),
        (None, 2, False),
        (3, None, False),
    ]
    assert sql.warnings == []


@pytest.mark.both_modes
@pytest.mark.parametrize("hashing", ["java", "murmur3"])
def test_keys_rule_out_partitions_only_with_hashing(db, sql, new_topic, hashing):
    topic = new_topic(5)
    keys = [f"ké{n}" for n in range(20)]
    sql.execute(f"ALTER SERVER pulsar OPTIONS (ADD hashing '{hashing}')")
    sql.execute("SELECT pulsar.txn_send(%s, k, k) FROM unnest(%s::text[]) k", topic.name, keys)
    db.wait_for_delivery()
    place_of = {message.key: message.partition for message in topic.judge.read(topic.name)}
    places = [place_of[key] for key in keys]
    create_table(sql, topic)
    create_table(sql, topic, name="hashed", hashing=hashing)

    for table, n_partitions in (("t", 5), ("hashed", 1)):
        node = scan_node(sql, f"SELECT * FROM {table} WHERE key = 'ké3'")
        assert (node["Partitions Read"], node["Actual Rows"]) == (n_partitions, 1)
    each = "SELECT (SELECT body FROM hashed WHERE key = k) FROM unnest(%s::text[]) k"
    assert sql.column(each, keys) == keys
    node = scan_node(sql, "SELECT * FROM hashed WHERE key IN ('ké1', 'ké2', NULL)")
    assert (node["Partitions Read"], node["Actual Rows"]) == (len(set(places[1:3])), 2)
    assert read(sql, topic, key="ké7", hashing=hashing) == ["ké7"]

    node = scan_node(sql, "SELECT * FROM t WHERE part IN (1, 3, 99)")
    assert node["Partitions Read"] == 2
    n_fences = 2
    assert node["Actual Rows"] == places.count(1) + places.count(3) + n_fences
    assert node["Messages Read"] == node["Actual Rows"]


def test_pushdown_changes_no_result(sql, new_topic):
    topic = new_topic(34)
    for number in range(4):
        topic.publish([Outgoing(b"%d" % number, str(key)) for key in range(4)])
    create_table(sql, topic)
    sql.execute("CREATE TABLE copy AS TABLE t; SET pulsar.clock_skew = 0")
    assert sql.value("SELECT count(*) FROM copy") == 16
    middle, part = sql.row("SELECT at::text, part FROM copy ORDER BY at OFFSET 8 LIMIT 1")
    conditions = [
        *(f"at {op} '{middle}' AND part = {part}" for op in ("<", "<=", "=", ">=", ">", "<>")),
        f"'{middle}' < at AND key = '1'",
        "at >= current_date - 1 AND at < localtimestamp",
        "at > (SELECT NULL::timestamptz)",
        "key = '1' OR key = '2'",
        f"part = ANY ('{{{part}, -1, 4294967296}}'::bigint[]) AND key = ANY ('{{}}') IS FALSE",
        "key = body",
    ]
    for condition in conditions:
        ours, theirs = (
            sql.rows(f"SELECT * FROM {table} WHERE {condition} ORDER BY key, body")
            for table in ("t", "copy")
        )
        assert ours == theirs, condition


def test_a_rescan_has_the_same_end(db, sql, topic):
    topic.publish(["a", "b"])
    create_table(sql, topic)
    sql.execute("""
        BEGIN;
        DECLARE c CURSOR FOR
        SELECT (SELECT count(*) FROM t WHERE at > now() - n * interval '1 day') AS everything,
               (SELECT body FROM t WHERE n > 0 LIMIT 1) AS first
        FROM generate_series(1, 3) n""")
    first = sql.rows("FETCH c")
    topic.publish(["c"])
    assert first + sql.rows("FETCH ALL FROM c") == [(2, "a")] * 3
    sql.execute("COMMIT")
    assert sql.value("SELECT count(*) FROM t a JOIN t b USING (body)") == 3
    wait_until_no_readers(topic)


@pytest.mark.both_modes
def test_insert_and_copy_are_transactional_sends(db, sql, topic):
    sql.execute(f"""
        CREATE FOREIGN TABLE t (
            id bigint, total numeric,
            k bigint OPTIONS (meta 'key'), p jsonb OPTIONS (meta 'properties'),
            e timestamptz OPTIONS (meta 'event_time'), o text OPTIONS (meta 'ordering_key'),
            at timestamptz OPTIONS (meta 'publish_time')
        ) SERVER pulsar OPTIONS (topic '{topic.name}')""")
    with sql.transaction(rollback=True):
        sql.execute("INSERT INTO t (id) VALUES (0)")
    with sql.transaction():
        assert sql.value("""
            INSERT INTO t VALUES (1, 9.50, 7, '{"a": "b"}', '2024-01-01Z', 'o', now())
            RETURNING total""") == Decimal("9.50")
        with sql.transaction(rollback=True):
            sql.execute("INSERT INTO t (id) VALUES (0)")
        with sql.connection.cursor().copy("COPY t (id, k) FROM STDIN") as copy:
            copy.write("2\t8\n3\t\\N\n")
    with expect.raises("22P02"), sql.connection.cursor().copy("COPY t (id) FROM STDIN") as copy:
        copy.write("0\nx\n")
    db.wait_for_delivery()
    assert sql.rows("SELECT id, k FROM t") == [(1, 7), (2, 8), (3, None)]

    first, *_ = messages = topic.delivered(db)
    assert [(m.key, m.text) for m in messages] == [
        ("7", '{"id":1,"total":9.50}'),
        ("8", '{"id":2,"total":null}'),
        ("", '{"id":3,"total":null}'),
    ]
    assert (first.properties["a"], first.ordering_key) == ("b", "o")
    assert first.event_time_ms == datetime(2024, 1, 1, tzinfo=UTC).timestamp() * 1000


@pytest.mark.both_modes
def test_imported_tables_read_and_write_avro(db, sql, judge, namespace, new_topic):
    topic = new_topic(2, namespace)
    table = topic.name.rpartition("/")[2]
    avro = schema.AvroSchema(Order)
    with closing(judge.client.create_producer(topic.name, schema=avro)) as producer:
        producer.send(Order(id=1, note="theirs"), partition_key="k")
    sql.execute(f'IMPORT FOREIGN SCHEMA "{namespace.name}" FROM SERVER pulsar INTO public')
    assert own_columns(sql, table) == {"id": "bigint", "note": "text"}
    with sql.transaction():
        sql.execute("SET TRANSACTION READ ONLY")
        assert sql.rows(f"SELECT id, note, pulsar_key FROM {table}") == [(1, "theirs", "k")]

    with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
        sql.execute(f"INSERT INTO {table} VALUES (2)")
    sql.call("set_schema", topic.name, "avro")
    with expect.raises(expect.INVALID_PARAMETER_VALUE):
        sql.execute(f"INSERT INTO {table} (note) VALUES ('no id')")
    sql.execute(f"INSERT INTO {table} VALUES (2); INSERT INTO {table} TABLE {table}")
    db.wait_for_delivery()
    with judge.subscribe(topic.name, schema=avro) as consumer:
        orders = [consumer.receive(90_000).value() for _ in range(3)]
    assert sorted((o.id, o.note) for o in orders) == [(1, "theirs"), (1, "theirs"), (2, None)]


def test_import_gives_each_schema_its_columns(db, sql, broker, judge, namespace):
    fields = {
        "xmin": "int",
        "pulsar_key": ["null", "string"],
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "tags": {"type": "array", "items": "string"},
        "either": ["int", "string"],
        "x" * 70: "boolean",
    }
    broker.admin.create_topic(namespace.topic("rich"))
    broker.admin.upload_schema(namespace.topic("rich"), "AVRO", json.dumps(record(**fields)))
    with closing(
        judge.client.create_producer(namespace.topic("words"), schema=schema.StringSchema())
    ) as producer:
        producer.send("theirs")
    judge.publish(namespace.topic("Raw'.x"), [b"\xff"])
    judge.publish(namespace.topic("hidden"), [b""])
    db.add_server(broker.service_url, "narrow", namespace=namespace.name, topics="r*, R*, w*")
    db.wait_for_state("running", "narrow")

    start = f'IMPORT FOREIGN SCHEMA "{namespace.name}"'
    sql.execute(f"{start} FROM SERVER narrow INTO public OPTIONS (on_error 'null')")
    tables = "SELECT foreign_table_name::text FROM information_schema.foreign_tables"
    assert sorted(sql.column(tables)) == ["Raw'.x", "rich", "words"]
    assert own_columns(sql, "rich") == {
        "xmin_1": "integer",
        "pulsar_key_1": "text",
        "price": "numeric",
        "at": "timestamp with time zone",
        "tags": "text[]",
        "either": "jsonb",
        "x" * 63: "boolean",
    }
    assert own_columns(sql, '"Raw\'.x"') == {}
    assert sql.value('SELECT pulsar_payload FROM "Raw\'.x"') == b"\xff"

    sql.call("set_schema", "rich", "avro", server="narrow")
    sql.call("set_schema", "words", "string", server="narrow")
    row = (1, "field", Decimal("1.50"), datetime(2024, 1, 1, tzinfo=UTC), ["a"], "s", True, "meta")
    sql.execute("INSERT INTO rich VALUES (%s, %s, %s, %s, %s, '\"s\"', %s, %s)", *row[:5], *row[6:])
    sql.execute("INSERT INTO words VALUES ('ours')")
    db.wait_for_delivery()
    assert sql.row("TABLE rich")[:8] == row
    assert sql.column("SELECT pulsar_value FROM words") == ["theirs", "ours"]

    sql.execute(f"CREATE SCHEMA s; {start} EXCEPT (rich) FROM SERVER pulsar INTO s")
    assert sorted(sql.column(f"{tables} WHERE foreign_table_schema = 's'")) == [
        "Raw'.x",
        "hidden",
        "words",
    ]
    sql.execute('IMPORT FOREIGN SCHEMA "public/missing" FROM SERVER pulsar INTO s')
    assert sql.warnings == [expect.TOPIC_NOT_FOUND]


def test_import_of_protobuf_and_key_value(db, sql, namespace):
    field = descriptor_pb2.FieldDescriptorProto
    files = descriptor_pb2.FileDescriptorSet()
    fields = files.file.add(name="f.proto", syntax="proto3").message_type.add(name="M").field
    fields.add(name="big", number=1, type=field.TYPE_UINT64, label=field.LABEL_OPTIONAL)
    fields.add(name="tags", number=2, type=field.TYPE_STRING, label=field.LABEL_REPEATED)
    fields.add(name="inner", number=3, type=field.TYPE_MESSAGE, type_name=".M", label=1)
    proto = {
        "fileDescriptorSet": base64.b64encode(files.SerializeToString()).decode(),
        "rootMessageTypeName": "M",
        "rootFileDescriptorName": "f.proto",
    }
    pair = {
        "key": {"type": "avro", "schema": record("K", id="long")},
        "value": {"type": "int64"},
        "encoding": "separated",
    }
    sql.call("set_schema", namespace.topic("proto"), "protobuf_native", json.dumps(proto))
    sql.call("set_schema", namespace.topic("pairs"), "key_value", json.dumps(pair))
    sql.send(namespace.topic("proto"), jsonb({"big": 2**63, "tags": ["a"]}))
    sql.send(namespace.topic("pairs"), jsonb(7), key='{"id": 1}')
    db.wait_for_delivery()

    sql.execute(f'IMPORT FOREIGN SCHEMA "{namespace.name}" FROM SERVER pulsar INTO public')
    assert own_columns(sql, "proto") == {"big": "numeric", "tags": "text[]", "inner": "jsonb"}
    assert own_columns(sql, "pairs") == {"pulsar_value": "bigint", "pulsar_decoded_key": "jsonb"}
    sql.execute("INSERT INTO proto TABLE proto; INSERT INTO pairs TABLE pairs")
    db.wait_for_delivery()
    assert [row[:3] for row in sql.rows("TABLE proto")] == [(2**63, ["a"], None)] * 2
    assert [row[:2] for row in sql.rows("TABLE pairs")] == [(7, {"id": 1})] * 2


def test_rights_are_those_of_the_reader_or_of_a_views_owner(db, sql, role, topic):
    sql.call("set_schema", topic.name, "int32")
    sql.execute(f"""
        CREATE FOREIGN TABLE t (n int OPTIONS (meta 'value')) SERVER pulsar
            OPTIONS (topic '{topic.name}');
        CREATE VIEW v AS TABLE t;
        GRANT SELECT, INSERT ON t, v TO {role}""")
    user = db.connect(role)
    for statement in ("TABLE t", "INSERT INTO t VALUES (0)"):
        with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
            user.execute(statement)
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        read(user, topic)
    user.execute("INSERT INTO v VALUES (1)")
    db.wait_for_delivery()
    assert user.rows("SELECT n, current_user FROM v") == [(1, role)]

    sql.execute(f"GRANT USAGE ON FOREIGN SERVER pulsar TO {role}")
    assert user.column("TABLE t") == read(user, topic, "pulsar.decode(m)") == [1]
    user.execute(f'CREATE FOREIGN TABLE "{db.witness_topic()}" () SERVER pulsar')
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        user.execute(f'TABLE "{db.witness_topic()}"')
    sql.execute("ALTER SERVER pulsar OPTIONS (ADD topics 'another')")
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        user.execute("TABLE v")


def test_it_decodes_in_a_parallel_plan(db, sql, topic):
    sql.call("set_schema", topic.name, "string")
    sql.send(topic.name, "7")
    db.wait_for_delivery()
    create_table(sql, topic, "n integer OPTIONS (meta 'value')")
    sql.execute("CREATE TABLE numbers AS SELECT generate_series(1, 1000) n; ANALYZE numbers")

    fresh = db.connect()
    fresh.execute("""
        SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
        SET min_parallel_table_scan_size = 0""")
    query = "SELECT n FROM t UNION ALL SELECT count(*) FROM numbers"
    assert any("Gather" in line for line in fresh.column(f"EXPLAIN {query}"))
    assert fresh.column(query) == [7, 1000]


def test_a_value_with_a_syntax_error_can_be_null(sql, topic):
    topic.publish([json.dumps({"q": text}).encode() for text in ("a & b", "a & & (")])
    create_table(sql, topic, "q tsquery", on_error="null")
    assert sql.column("SELECT q::text FROM t") == ["'a' & 'b'", None]


def test_a_string_that_was_read_as_jsonb_is_inserted_as_it_was(db, sql, topic):
    sql.call("set_schema", topic.name, "string")
    create_table(sql, topic, "value jsonb OPTIONS (meta 'value')", schema_type="string")
    sql.send(topic.name, "abc")
    db.wait_for_delivery()
    sql.execute("INSERT INTO t (value) SELECT value FROM t")
    assert [message.text for message in topic.delivered(db)] == ["abc", "abc"]
