"""publish_table: events, snapshots, DDL and rights."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import expect
from rig.waiting import wait_until

TABLE = "CREATE TABLE t (id integer PRIMARY KEY, a text, n integer)"
ROWS = "INSERT INTO t SELECT i, 'a' || i, i FROM generate_series({}, {}) i"


def events(topic, db):
    return [(m.key, json.loads(m.text) if m.payload else None) for m in topic.delivered(db)]


def wait_for_streaming(sql):
    wait_until(
        lambda: sql.value("SELECT state = 'streaming' FROM pulsar.publications"), "streaming"
    )


@pytest.fixture
def mirror(new_mirror):
    """It is equal to its source, which has ten rows."""
    created = new_mirror(partitions=3)
    created.on_both(TABLE)
    created.source.execute(ROWS.format(1, 10))
    created.publish()
    created.sink(on_new_column="add", workers=2)
    created.wait_until_equal()
    return created


def test_the_events(db, sql, topic):
    sql.execute(f"{TABLE}; INSERT INTO t VALUES (1, 'x', 7)")
    sql.call("publish_table", "t", topic.name, columns=["id", "a"], tombstones=True)
    wait_for_streaming(sql)
    sql.execute("UPDATE t SET a = 'y'; UPDATE t SET id = 2; TRUNCATE t")
    with sql.transaction(rollback=True):
        sql.execute("INSERT INTO t VALUES (3)")

    seen = events(topic, db)
    old, new = {"id": 1, "a": "x"}, {"id": 1, "a": "y"}
    assert [(key, e and (e["op"], e["before"], e["after"])) for key, e in seen] == [
        ("1", ("r", None, old)),
        ("1", ("u", old, new)),
        ("1", ("d", new, None)),
        ("1", None),
        ("2", ("c", None, new | {"id": 2})),
        ("", ("t", None, None)),
    ]
    assert seen[0][1]["source"] == {"schema": "public", "table": "t"}
    assert abs(seen[0][1]["ts_ms"] / 1000 - sql.value("SELECT date_part('epoch', now())")) < 600
    assert sql.rows("SELECT format, rows_sent, last_error FROM pulsar.publications") == [
        ("json", 1, None)
    ]

    sql.call("unpublish_table", "t")
    sql.execute("INSERT INTO t VALUES (4)")
    assert len(events(topic, db)) == len(seen)
    assert sql.rows("SELECT tgname FROM pg_trigger WHERE tgrelid = 't'::regclass") == []


def test_what_is_refused(sql, topic):
    sql.execute(f"""{TABLE}; CREATE VIEW v AS TABLE t; CREATE TABLE keyless (a text, j json);
        CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY); CREATE TEMP TABLE tmp (id int)""")
    for sqlstate, table, options in [
        ("42809", "v", {}),
        ("42809", "tmp", {}),
        ("42809", "pulsar.journal", {}),
        ("55000", "unlogged", {}),
        ("55000", "keyless", {}),
        ("55000", "keyless", {"key": ["a"]}),
        ("42883", "keyless", {"key": ["j"], "snapshot": False}),
        ("22023", "t", {"format": "xml"}),
        ("22023", "t", {"columns": ["a"]}),
        ("22023", "t", {"key": []}),
        ("42701", "t", {"key": ["id", "id"]}),
        ("42703", "t", {"key": ["id; --"]}),
    ]:
        with expect.raises(sqlstate):
            sql.call("publish_table", table, topic.name, **options)
    for function in "snapshot_table", "unpublish_table":
        with expect.raises("42704"):
            sql.call(function, "t")
    assert sql.rows("TABLE pulsar.publications") == []


def test_a_snapshot_of_some_rows(db, sql, topic):
    sql.execute(f"{TABLE}; {ROWS.format(1, 9)}; CREATE TABLE wanted AS SELECT 7 AS id")
    for _ in range(2):
        sql.call("publish_table", "t", topic.name, snapshot=False)
    for sqlstate, condition in ("42703", "b"), ("42804", "id"), ("42601", "true); SELECT (1"):
        with expect.raises(sqlstate):
            sql.call("snapshot_table", "t", condition)
    sql.call("snapshot_table", "t", "a = 'a2' OR t.id IN (TABLE wanted) -- two")
    wait_for_streaming(sql)
    assert [key for key, _ in events(topic, db)] == ["2", "7"]


def test_a_snapshot_comes_back_for_locked_rows(new_mirror):
    mirror = new_mirror(partitions=2)
    mirror.on_both(
        'CREATE TABLE t (a text COLLATE "C", at timestamptz, n int, PRIMARY KEY (at, a))'
    )
    mirror.source.execute(
        "INSERT INTO t SELECT i % 7, '2020-01-01'::date + i / 7, i FROM generate_series(1, 11000) i"
    )
    mirror.publish(snapshot=False)
    mirror.sink(workers=2)
    writer = mirror.source_db.connect()
    with writer.transaction():
        writer.execute("UPDATE t SET n = -n WHERE n IN (1, 5000, 5001); DELETE FROM t WHERE n = 9")
        writer.execute("SELECT FROM t WHERE n = 11000 FOR UPDATE")
        mirror.source.call("snapshot_table", "t")
        wait_until(lambda: mirror.publication().rows_sent == 10995, "all other rows")
        assert mirror.publication().state == "snapshotting"
        writer.execute("UPDATE t SET n = 0 WHERE n = 2")
    mirror.wait_until_equal()


def test_scattered_locked_rows_share_their_chunks(db, sql, topic):
    sql.execute(f"{TABLE}; {ROWS.format(1, 2000)}")
    sql.call("publish_table", "t", topic.name, snapshot=False)
    writer = db.connect()
    with writer.transaction():
        writer.execute("SELECT FROM t WHERE id % 2 = 0 FOR UPDATE")
        sql.call("snapshot_table", "t")
        rows_sent = "SELECT rows_sent FROM pulsar.publications"
        wait_until(lambda: sql.value(rows_sent) == 1000, "the other rows")
    wait_for_streaming(sql)
    messages = topic.delivered(db)
    assert sorted(int(message.key) for message in messages) == list(range(1, 2001))
    assert len({message.properties["pg_txn_id"] for message in messages}) < 50


def test_a_snapshot_keeps_the_backlog_small(sql, topic):
    sql.execute(f"{TABLE}; {ROWS.format(1, 30000)}")
    sql.call("publish_table", "t", topic.name, snapshot=False)
    sql.send(topic.name, "first")
    with sql.transaction():
        sql.call("snapshot_table", "t")
    largest = 0
    while sql.value("SELECT state FROM pulsar.publications") == "snapshotting":
        largest = max(largest, sql.value("SELECT coalesce(sum(messages), 0) FROM pulsar.backlog"))
    assert 0 < largest <= 10001


DDL = [
    "ALTER TABLE t ADD b text",
    "ALTER TABLE t ADD c integer NOT NULL DEFAULT 5",
    "ALTER TABLE t RENAME a TO z",
    "ALTER TABLE t ALTER n TYPE bigint USING n * 10000000000",
    "ALTER TABLE t ALTER c DROP DEFAULT, ALTER c DROP NOT NULL, ALTER c TYPE text",
    "ALTER TABLE t DROP b",
    "ALTER TABLE t ADD b numeric(4, 1)",
    "ALTER TABLE t RENAME TO u; INSERT INTO u (id) VALUES (-1); ALTER TABLE u RENAME TO t",
    "ALTER TABLE t RENAME id TO k; ALTER TABLE t RENAME k TO id",
    "ALTER TABLE t ALTER id TYPE bigint USING id + 1000",
    "CREATE TYPE e AS ENUM ('x'); ALTER TABLE t ADD e e DEFAULT 'x'",
    "DROP TYPE e CASCADE",
    "TRUNCATE t",
]


def test_ddl_is_followed(mirror):
    mirror.copy.execute("CREATE TYPE e AS ENUM ('x')")
    for number, statement in enumerate(DDL):
        print(statement)
        mirror.source.execute(statement)
        mirror.source.execute("INSERT INTO t (id) VALUES (%s)", 100 + number)
        mirror.wait_until_equal()


def test_partitions_come_and_go(new_mirror):
    mirror = new_mirror(partitions=3)
    mirror.copy.execute(TABLE)
    mirror.source.execute(f"""{TABLE} PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (10); {ROWS.format(0, 9)};
        CREATE TABLE p3 (n integer, a text, id integer NOT NULL);
        INSERT INTO p3 VALUES (1, 'x', 25)""")
    mirror.publish()
    mirror.sink(workers=2)
    with expect.raises("55000"):
        mirror.source.call("publish_table", "p1", mirror.topic.name)
    for statement in [
        f"CREATE TABLE p2 PARTITION OF t FOR VALUES FROM (10) TO (20); {ROWS.format(10, 15)}",
        "ALTER TABLE t ATTACH PARTITION p3 FOR VALUES FROM (20) TO (30)",
        "UPDATE t SET id = id + 20 WHERE id < 3",
        "TRUNCATE p2; INSERT INTO t VALUES (11)",
        "ALTER TABLE t DETACH PARTITION p3",
        "INSERT INTO p3 VALUES (1, 'x', 29); DROP TABLE p2",
        f"TRUNCATE t; {ROWS.format(4, 5)}",
        "ALTER TABLE t DETACH PARTITION p1 CONCURRENTLY",
    ]:
        print(statement)
        mirror.source.execute(statement)
        mirror.wait_until_equal()


def test_changes_that_triggers_report_out_of_order(new_mirror):
    mirror = new_mirror()
    mirror.copy.execute(TABLE)
    mirror.source.execute("""
        CREATE TABLE t (id integer PRIMARY KEY DEFERRABLE, a text, n integer);
        CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN UPDATE t SET a = ''marked'' WHERE id = new.id; RETURN NULL; END';
        CREATE TRIGGER a_mark AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION mark()""")
    mirror.publish()
    mirror.sink()
    mirror.wait_for_state("streaming")
    mirror.source.execute(ROWS.format(1, 5))
    mirror.wait_until_equal()
    mirror.source.execute("UPDATE t SET id = id + 1")
    mirror.wait_until_equal()
    mirror.source.execute("""
        CREATE FUNCTION finish(integer) RETURNS void LANGUAGE sql
            AS 'UPDATE t SET a = ''done'' WHERE id = $1; DELETE FROM t WHERE id = $1 AND id = 3';
        WITH changed AS (UPDATE t SET a = 'begun' RETURNING id) SELECT finish(id) FROM changed""")
    mirror.wait_until_equal()


@pytest.mark.parametrize(
    ("harm", "cure"),
    [
        ("ALTER TABLE t DISABLE TRIGGER USER", "ALTER TABLE t ENABLE TRIGGER USER"),
        (
            "ALTER TABLE t DISABLE TRIGGER pg_pulsar_publish; TRUNCATE t",
            "ALTER TABLE t ENABLE TRIGGER pg_pulsar_publish",
        ),
        ("DROP TRIGGER pg_pulsar_publish ON t", None),
        ("ALTER TRIGGER pg_pulsar_publish ON t RENAME TO other", None),
        ("ALTER TABLE t SET UNLOGGED", "ALTER TABLE t SET LOGGED"),
    ],
)
def test_missed_changes_are_reported_and_made_up_for(mirror, harm, cure):
    mirror.source.execute(harm)
    mirror.source.execute("DELETE FROM t WHERE id < 4; INSERT INTO t VALUES (11)")
    assert "publish_table" in mirror.wait_for_state("failed").last_error
    if cure:
        mirror.source.execute(cure)
    else:
        mirror.publish()
    mirror.wait_until_equal()


def test_a_table_stays_writable_without_its_key_or_its_server(sql, topic):
    sql.execute(TABLE)
    sql.call("publish_table", "t", topic.name, snapshot=False)
    sql.execute("ALTER TABLE t DROP id; INSERT INTO t VALUES ('x')")
    assert "of its key is gone" in sql.value("SELECT last_error FROM pulsar.publications")
    sql.execute("ALTER TABLE t ADD k serial PRIMARY KEY")
    wait_for_streaming(sql)
    wait_until(lambda: sql.backlog() == [], "delivery")
    sql.execute("DROP SERVER pulsar CASCADE; INSERT INTO t VALUES ('y'); TRUNCATE t")
    assert "server does not exist" in sql.value("SELECT last_error FROM pulsar.publications")
    sql.execute("DROP TABLE t")
    assert sql.rows("TABLE pulsar.publication_catalog") == []


def test_avro_evolves_until_the_registry_refuses(new_mirror, namespace):
    mirror = new_mirror(namespace=namespace)
    admin, topic = mirror.topic.admin, mirror.topic.name
    mirror.on_both(TABLE)
    mirror.publish(format="avro")
    mirror.sink(on_new_column="add")
    mirror.source.execute(f"{ROWS.format(1, 2)}; ALTER TABLE t ADD b date; {ROWS.format(3, 4)}")
    mirror.wait_until_equal()
    assert [schema["type"] for schema in admin.schemas(topic)] == ["AVRO", "AVRO"]

    mirror.source.execute(f"ALTER TABLE t ALTER n TYPE text; {ROWS.format(5, 6)}")
    assert "compatibility strategy" in mirror.wait_for_state("failed").last_error
    path = f"namespaces/{namespace.name}/schemaCompatibilityStrategy"
    admin.request("PUT", path, "ALWAYS_COMPATIBLE")
    mirror.source.execute("SELECT pulsar.retry(id) FROM pulsar.backlog WHERE blocked_by IS NULL")
    mirror.wait_until_equal()


def test_writers_need_no_grant_and_have_no_say(db, sql, topic):
    owner, writer = f"{db.name}_owner", f"{db.name}_writer"
    sql.execute(f"""CREATE ROLE {owner} LOGIN; CREATE ROLE {writer} LOGIN; {TABLE};
        ALTER TABLE t OWNER TO {owner}; GRANT INSERT ON t TO {writer}""")
    as_owner, as_writer = db.connect(owner), db.connect(writer)
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        as_owner.call("publish_table", "t", topic.name)
    sql.execute(f"GRANT USAGE ON FOREIGN SERVER pulsar TO {owner}")
    as_owner.call("publish_table", "t", topic.name)
    wait_for_streaming(as_owner)

    as_writer.execute("SET pulsar.server = 'elsewhere'; INSERT INTO t VALUES (1)")
    with expect.raises("2D000"):
        as_writer.execute("INSERT INTO t VALUES (2); SELECT pulsar.txn_abort()")
    for function in "publish_table", "snapshot_table", "unpublish_table":
        with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
            as_writer.call(function, "t")
    assert as_writer.rows("TABLE pulsar.publications") == []
    assert [key for key, _ in events(topic, db)] == ["1"]

    sql.execute(f"REASSIGN OWNED BY {owner} TO CURRENT_USER; DROP OWNED BY {owner}")
    as_writer.execute("INSERT INTO t VALUES (3)")
    assert [key for key, _ in events(topic, db)] == ["1", "3"]


def test_both_sides_survive_dump_and_restore(mirror, new_database):
    mirror.source.execute("ALTER TABLE t DROP a; TRUNCATE t; INSERT INTO t VALUES (1, 1), (2, 2)")
    mirror.wait_until_equal()
    restored = []
    for db, session in (mirror.source_db, mirror.source), (mirror.copy_db, mirror.copy):
        session.call("pause")
        restored.append(new_database())
        restored[-1].restore(db.dump())
        restored[-1].connect().call("take_over")
    mirror.source_db, mirror.copy_db = restored
    mirror.connect()
    mirror.on_both("SELECT pulsar.resume()")
    mirror.source.execute("ALTER TABLE t RENAME n TO m; DELETE FROM t WHERE id = 1")
    mirror.wait_until_equal()
    assert mirror.copy.rows("SELECT * FROM t") == [(2, None, 2)]


@pytest.mark.private_cluster
def test_a_snapshot_goes_on_after_a_failover(cluster, db, sql, topic, new_standby):
    standby = new_standby()
    sql.execute(f"{TABLE}; {ROWS.format(1, 20)}")
    topic.admin.subscribe(topic.name, "keeps")
    sql.call("publish_table", "t", topic.name, snapshot=False)
    db.connect().execute("BEGIN; SELECT FROM t WHERE id IN (5, 15) FOR UPDATE")
    sql.call("snapshot_table", "t")
    wait_until(lambda: sql.value("SELECT rows_sent = 18 FROM pulsar.publications"), "the others")
    db.wait_for_delivery()
    standby.catch_up_with(cluster)
    promoted = db.within(standby)
    assert promoted.connect().value("SELECT state FROM pulsar.publications") == "snapshotting"

    cluster.kill()
    standby.promote()
    wait_for_streaming(promoted.connect())
    assert sorted(int(key) for key, _ in events(topic, promoted)) == list(range(1, 21))


def test_a_snapshot_lends_the_tables_owner_no_rights(db, sql, topic):
    owner = f"{db.name}_owner"
    sql.execute(f"""
        CREATE ROLE {owner}; {TABLE}; {ROWS.format(1, 3)}; ALTER TABLE t OWNER TO {owner};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    sql.call("publish_table", "t", topic.name, snapshot=False)
    sql.call("snapshot_table", "t", f"current_user = '{owner}'")
    wait_for_streaming(sql)
    assert len(events(topic, db)) == 3


def test_ddl_on_partitions_does_not_deadlock(db, sql, topic):
    sql.execute(f"""{TABLE} PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (100);
        CREATE TABLE p2 PARTITION OF t DEFAULT; ALTER TABLE t ALTER a SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (1, repeat('x', 17000000))""")
    sql.call("publish_table", "t", topic.name, columns=["id"], snapshot=False)
    other = db.connect()
    other.execute("SET lock_timeout = '10s'")
    with sql.transaction(rollback=True):
        sql.execute("ALTER TABLE p1 ADD CHECK (n > 0)")
        other.execute("ALTER TABLE p2 ADD CHECK (n > 0); TRUNCATE p2")

    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND pid = %s"
    with ThreadPoolExecutor(1) as background, sql.transaction():
        sql.execute("INSERT INTO t VALUES (100)")
        pid = other.pid
        truncation = background.submit(other.execute, "TRUNCATE p1")
        wait_until(lambda: sql.rows(waiting, pid), "TRUNCATE to wait")
        sql.execute("INSERT INTO t VALUES (2)")
    truncation.result()
    wait_for_streaming(sql)
    sent = [(key, event["op"]) for key, event in events(topic, db)]
    assert sent == [("100", "c"), ("2", "c"), ("", "t"), ("100", "r")]


def test_a_partition_counts_until_its_detach_has_ended(new_mirror):
    mirror = new_mirror()
    mirror.copy.execute(TABLE)
    mirror.source.execute(f"""{TABLE} PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (10); {ROWS.format(1, 5)}""")
    mirror.publish()
    mirror.sink()
    mirror.wait_until_equal()
    other = mirror.source_db.connect()
    other.execute("SET statement_timeout = '500ms'")
    with mirror.source.transaction(), expect.raises("57014"):
        mirror.source.execute("TABLE t")
        other.execute("ALTER TABLE t DETACH PARTITION p1 CONCURRENTLY")
    assert mirror.source.value("SELECT bool_or(inhdetachpending) FROM pg_inherits")
    mirror.source.execute("DELETE FROM p1 WHERE id = 1; DROP TABLE p1")
    mirror.wait_until_equal()
