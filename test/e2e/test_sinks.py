"""create_sink, on messages that the official client has sent."""

import json

import pytest

import expect
from rig.judge import Outgoing
from rig.waiting import wait_until


def row(key=None, **fields):
    return Outgoing(json.dumps(fields).encode(), key=str(key or fields["id"]))


def event(op, after=None, before=None, *, truncated_at=0, columns=("id", "a"), since=1):
    """As a published table's."""
    layout = {"since": since, "columns": [[n, name, "text"] for n, name in enumerate(columns, 1)]}
    properties = {"pg_pulsar.layout": json.dumps(layout)}
    if truncated_at:
        properties["pg_pulsar.truncated_at"] = str(truncated_at)
    payload = json.dumps({"op": op, "before": before, "after": after, "ts_ms": 0})
    return Outgoing(payload.encode(), str((after or before or {}).get("id", "")), properties)


def wait_for_rows(sql, rows, query="TABLE t ORDER BY 1"):
    try:
        wait_until(lambda: sql.rows(query) == rows, "the rows")
    except TimeoutError:
        print(sql.rows("TABLE pulsar.subscriptions"))
        assert sql.rows(query) == rows


def wait_for_failure(sql, words):
    def has_stopped():
        state, error = sql.row("SELECT state, coalesce(last_error, '') FROM pulsar.subscriptions")
        assert "has exited" not in error
        return state == "failed" and words in error

    wait_until(has_stopped, f"the sink to stop with: {words}")


def test_upsert(sql, source):
    sql.execute("""
        CREATE TYPE pair AS (x integer, y text[]);
        CREATE TABLE t (
            id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a text NOT NULL DEFAULT 'default',
            j jsonb, p pair, twice integer GENERATED ALWAYS AS (2 * id) STORED)""")
    source.topic.publish([row(id=n, a="first", j="s", twice=0) for n in range(1, 5)])
    source.topic.publish([row(id=1, j=None), row(2, id="02", p={"y": [["a", None]]}), row(id=5)])
    source.topic.publish([Outgoing(b"", "3"), Outgoing(b"", '{"id": 4}')])
    sql.call("create_sink", source.subscription, "t", "upsert")
    pair = '(,"{{a,NULL}}")'
    rows = [(1, "first", None, None, 2), (2, "first", "s", pair, 4), (5, "default", None, None, 10)]
    wait_for_rows(sql, rows)

    source.topic.publish([row(id=1, j=[1]), Outgoing(b"", "2"), row(id=2), Outgoing(b"", "5")])
    wait_for_rows(sql, [(1, "first", [1], None, 2), (2, "default", None, None, 4)])
    assert sql.rows("SELECT handler, workers FROM pulsar.subscriptions") == [(None, 1)]


def test_append_keeps_the_order_and_goes_by_sets(sql, source):
    sql.execute("""
        CREATE TABLE t (n serial, id integer, a text);
        CREATE TABLE statements (n integer);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO statements VALUES (1); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON t EXECUTE FUNCTION note()""")
    rows = [row("k", id=n // 2) for n in range(300)] + [row("k", a="x"), row("k", id=1)]
    source.topic.publish(rows, batch_size=1000)
    sql.call("create_sink", source.subscription, "t", "append")
    expected = [(n // 2, None) for n in range(300)] + [(None, "x"), (1, None)]
    wait_for_rows(sql, expected, "SELECT id, a FROM t ORDER BY n")
    assert sql.value("SELECT count(*) FROM statements") < 10


def test_a_bad_row_costs_only_itself(db, sql, new_topic):
    role, topic = f"{db.name}_user", new_topic()
    sql.execute(f"""
        CREATE ROLE {role} LOGIN; GRANT USAGE ON FOREIGN SERVER pulsar TO {role};
        CREATE TABLE t (id integer PRIMARY KEY, n integer CHECK (n >= 0));
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON t USING (n < 100)""")
    user = db.connect(role)
    user.call("create_subscription", "s", topic.name, max_attempts=1)
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        user.call("create_sink", "s", "t", "upsert")
    sql.execute(f"GRANT ALL ON t TO {role}")
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        user.call("create_sink", "s", "t", "upsert", on_new_column="add")

    bad = [row(id=-1, n=-1), row(id=-2, n="x"), row(id=-3, n=100), row("-4", n=1), b"{", b"[1]"]
    good = [row(id=n, n=n) for n in range(1, 61)]
    topic.publish([m for n in range(6) for m in (*good[10 * n : 10 * n + 10], bad[n])])
    user.call("create_sink", "s", "t", "upsert")
    wait_for_rows(sql, [(n, n) for n in range(1, 61)])
    errors = "SELECT error FROM pulsar.dead_letters"
    wait_until(lambda: len(sql.column(errors)) == len(bad), "the dead letters")
    for cause in "check constraint", "invalid input", "row-level", '"id"', "JSON", "not a row":
        assert any(cause in error for error in sql.column(errors)), cause


def test_an_unknown_column_stops_it(sql, source):
    sql.execute("CREATE TABLE t (id integer PRIMARY KEY)")
    source.topic.publish([row(id=1), row(id=2, a="x"), row(id=3, b="y"), row(id=4, c="z")])
    sql.call("create_sink", source.subscription, "t", "upsert")
    wait_for_failure(sql, 'no column "a": add the column')
    assert sql.rows("TABLE t") == [(1,)]

    sql.execute("ALTER TABLE t ADD a text")
    wait_for_rows(sql, [(1, None), (2, "x")])
    sql.call("create_sink", source.subscription, "t", "upsert", on_new_column="add")
    wait_for_failure(sql, 'no column "b"')
    sql.call("create_sink", source.subscription, "t", "upsert", on_new_column="ignore")
    wait_for_rows(sql, [(1, None), (2, "x"), (3, None), (4, None)])
    assert sql.rows("TABLE pulsar.dead_letters") == []


def test_events_from_before_a_truncation_or_a_rename_may_come_late(sql, source):
    sql.execute("CREATE TABLE t (id text PRIMARY KEY, a text); INSERT INTO t VALUES ('0', 'kept')")
    sql.call("create_sink", source.subscription, "t", on_new_column="add")
    source.topic.publish([event("c", {"id": "1", "a": "old"}, truncated_at=5)])
    wait_for_rows(sql, [("0", "kept"), ("1", "old")])

    renamed = {"columns": ("id", "b"), "since": 2, "truncated_at": 7}
    source.topic.publish([event("c", {"id": "2", "b": "new"}, **renamed)])
    wait_for_rows(sql, [("2", "new")])
    source.topic.publish(
        [
            event("d", before={"id": "2"}, truncated_at=5),
            event("c", {"id": "3", "a": "old"}, truncated_at=5),
            event("t", truncated_at=7),
            Outgoing(b"", "2"),
            event("c", {"id": "4", "a": "late"}, truncated_at=7),
        ]
    )
    wait_for_rows(sql, [("2", "new"), ("4", "late")], "SELECT id, b FROM t ORDER BY 1")


def test_a_type_from_a_message_stays_a_type(sql, source):
    sql.execute("CREATE TABLE t (id text PRIMARY KEY)")
    message = event("c", {"id": "1", "a": "x"})
    layout = {"since": 1, "columns": [[1, "id", "text"], [2, "a", "text DEFAULT version()"]]}
    message.properties["pg_pulsar.layout"] = json.dumps(layout)
    source.topic.publish([message])
    sql.call("create_sink", source.subscription, "t", on_new_column="add")
    wait_for_failure(sql, "could not be added")


def test_it_is_a_consumer(sql, source):
    sql.execute("""CREATE TABLE t (id integer PRIMARY KEY);
        CREATE FUNCTION nothing(pulsar.message) RETURNS void LANGUAGE sql AS ''""")
    sql.call("create_sink", source.subscription, "t", "upsert")
    sql.call("pause_consumer", source.subscription)
    sql.call("create_sink", source.subscription, "t", "upsert", workers=2)
    wait_until(lambda: sql.value("SELECT state = 'paused' FROM pulsar.subscriptions"), "a pause")
    source.topic.publish([row(id=1)])
    sql.call("resume_consumer", source.subscription)
    wait_for_rows(sql, [(1,)])
    sql.execute("DROP TABLE t")
    wait_for_failure(sql, "has been dropped")
    sql.call("create_consumer", source.subscription, "nothing")
    assert sql.rows("TABLE pulsar.sink_catalog") == []


@pytest.mark.parametrize(
    ("sqlstate", "kind", "options"),
    [
        ("55000", "shared", {"key": ["id"]}),
        ("55000", "key_shared", {}),
        ("42703", "key_shared", {"key": ["other"]}),
        ("22023", "key_shared", {"mode": "append", "key": ["id"]}),
        ("22023", "key_shared", {"mode": "merge"}),
    ],
)
def test_what_is_refused(sql, new_source, sqlstate, kind, options):
    sql.execute("CREATE TABLE t (id integer)")
    subscription = new_source(type=kind).subscription
    with expect.raises(sqlstate):
        sql.call("create_sink", subscription, "t", **options)


def test_a_key_keeps_its_time_under_any_date_style(db, sql, source):
    sql.execute(f"""CREATE TABLE t (id timestamptz PRIMARY KEY);
        ALTER DATABASE {db.name} SET DateStyle = 'SQL';
        ALTER DATABASE {db.name} SET TimeZone = 'Asia/Shanghai'""")
    source.topic.publish([row(id="2024-01-02T03:04:05Z")])
    sql.call("create_sink", source.subscription, "t", "upsert")
    wait_for_rows(sql, [(True,)], "SELECT id = '2024-01-02T03:04:05Z' FROM t")


def test_an_identity_that_cannot_be_changed_is_reported(sql, new_source):
    source = new_source(max_attempts=1)
    sql.execute("""
        CREATE TABLE t (id integer PRIMARY KEY, n integer GENERATED ALWAYS AS IDENTITY, a text);
        INSERT INTO t (id) VALUES (1), (2)""")
    source.topic.publish([row(id=1, n=1, a="x"), row(id=2, n=9, a="y"), row(id=3, n=7)])
    sql.call("create_sink", source.subscription, "t", "upsert")
    wait_for_rows(sql, [(1, 1, "x"), (2, 2, None), (3, 7, None)])
    [error] = wait_until(lambda: sql.column("SELECT error FROM pulsar.dead_letters"), "a letter")
    assert "GENERATED ALWAYS" in error


def test_an_event_means_the_same_however_it_is_written(sql, new_source):
    """A sink reads what publish_table writes in a way of its own, and all else as jsonb."""
    source = new_source(max_attempts=1)
    sql.execute("""CREATE TABLE t (
        id integer PRIMARY KEY, a text, n numeric, b boolean, j jsonb, r text[], i bigint)""")
    fields = r'"\u0061":"\"é\n\ud83d\ude00","n":-1.50,"i":1e+15,"b":true,'
    fields += '"j":{"k":[{"l":"]}"}]},"r":["x",null]'
    start, end = '{"op":"c","before":null,', '"source":{"schema":"s","table":"t"},"ts_ms":1}'
    forms = [
        start + '"after":{"id":1,' + fields + "}," + end,
        start + ' "after" : {\n"id" : 2 , ' + fields + " } , " + end + "\n",
        '{"after":{"id":3,' + fields + "}," + start[1:] + end,
        start + '"after":{"id":4,' + fields + "}," + end.replace(":1}", ":1e30}"),
        start + '"after":{"id":0,"id":5,' + fields + "}," + end,
    ]
    whole = forms[0].replace('"id":1', '"id":6').encode()
    damaged = [whole[:length] for length in range(1, len(whole))]
    damaged += [whole + b"}", whole.replace(b"true", b"]"), whole.replace("é".encode(), b"\xff")]
    properties = event("c", columns=("id", "a", "n", "b", "j", "r", "i")).properties
    payloads = [*damaged, *(form.encode() for form in forms)]
    source.topic.publish([Outgoing(p, str(n), properties) for n, p in enumerate(payloads)])
    sql.call("create_sink", source.subscription, "t")

    values = ('"é\n😀', "-1.50", True, {"k": [{"l": "]}"}]}, ["x", None], 10**15)
    query = "SELECT id, a, n::text, b, j, r, i FROM t ORDER BY 1"
    wait_for_rows(sql, [(n, *values) for n in range(1, 6)], query)
    letters = "SELECT count(*) FROM pulsar.dead_letters"
    wait_until(lambda: sql.value(letters) == len(damaged), "the dead letters")


def test_a_batch_may_begin_with_another_writers_truncation(sql, source):
    sql.execute("CREATE TABLE t (id integer PRIMARY KEY, a text); INSERT INTO t VALUES (0, 'old')")
    rows = [(n, "x" * 700 * n) for n in range(1, 12)]
    events = [{"op": "t"}, *({"op": "c", "after": {"id": n, "a": a}} for n, a in rows)]
    source.topic.publish([json.dumps(each).encode() for each in events], batch_size=len(events))
    sql.call("create_sink", source.subscription, "t")
    wait_for_rows(sql, rows)
