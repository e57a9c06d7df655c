"""txn_query: its rows are the same from a datasource as from here, however many they are.

Also pulsar.implicit_begin, where it needs a broker or a datasource.
"""

import re
from pathlib import Path

import pytest

import expect
from correlated import (
    CONNECTION_FAILURE,
    NAMES,
    add,
    add_datasource,
    ask,
    commit,
    cud,
    holder,
    in_background,
    names,
    roll_back,
    states,
    wait_for_waiters,
)
from rig.sanitizers import sanitizing
from rig.waiting import PATIENCE
from topics import texts

DUPLICATE_COLUMN = "42701"

on_either = pytest.mark.parametrize("datasource", [None, "far"])

# Enough to have filled every buffer on the way, and then a wait.
ROWS_THEN_SLEEP = """
    SELECT repeat('x', 1000), {} AS value, pg_sleep(CASE WHEN n = 1000 THEN 600 END)
    FROM generate_series(1, 1000) n"""


@pytest.fixture
def remote(new_database):
    database = new_database()
    database.connect().execute(NAMES)
    return database


@pytest.fixture
def sql(db, sql, remote):
    sql.execute(NAMES)
    add_datasource(db, "far", remote)
    return sql


@pytest.fixture
def target(db, remote, datasource):
    return remote if datasource else db


def query(session, datasource, statement, *parameters):
    marks = ", %s::text" * len(parameters)
    call = f"SELECT pulsar.txn_query('t1', %s, %s{marks})"
    return session.column(call, datasource, statement, *parameters)


def test_each_kind_of_statement_runs_on_a_datasource_under_the_id(sql, remote):
    remote.connect().execute("CREATE PROCEDURE twice(INOUT t text) LANGUAGE sql AS 'SELECT t || t'")
    insert = "INSERT INTO names VALUES (?), (?) RETURNING name;"
    assert query(sql, "far", insert, "ż'", "B") == [{"name": "ż'"}, {"name": "B"}]
    assert query(sql, "far", "UPDATE names SET name = 'A' WHERE name <> 'B'") == []
    assert query(sql, "far", "TABLE names ORDER BY 1 FOR UPDATE") == [{"name": n} for n in "AB"]
    delete = (
        "WITH gone AS (DELETE FROM names WHERE name = $1 RETURNING *) SELECT count(*) FROM gone"
    )
    assert query(sql, "far", delete, "B") == [{"count": 1}]
    assert query(sql, "far", "CALL twice(?)", "a") == [{"t": "aa"}]
    with expect.raises(DUPLICATE_COLUMN):
        query(sql, "far", "DELETE FROM names RETURNING name, name")
    assert names(remote) == []
    commit(sql)
    assert (names(remote), sql.warnings) == (["A"], [])

    assert cud(sql, "far", "DELETE FROM names RETURNING name") == 1
    assert sql.warnings == ["01000"]


@on_either
def test_values_are_those_of_to_jsonb_whatever_the_styles_there(sql, target, datasource):
    types = "CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN amount AS numeric"
    sql.execute(types)
    if datasource:
        target.connect().execute(types)
    sql.execute(f"""
        ALTER DATABASE {target.name} SET extra_float_digits = -10;
        ALTER DATABASE {target.name} SET datestyle = 'SQL, DMY';
        ALTER DATABASE {target.name} SET timezone = 'Asia/Kolkata';
        SET timezone = 'America/Lima'""")
    select = r"""
        SELECT pi(), 0.1234567::real AS real, 'NaN'::float8 AS nan, 9007199254740993 AS big,
            12345678901234567890.123456789012345678900::amount, true AS yes, NULL::int AS nothing,
            date '2020-02-01', timestamptz '2020-02-01 03:04:05.678901+00', timestamp 'infinity',
            '\x00ff'::bytea, '{"a": 1.10}'::json, '[null]'::jsonb, 'calm'::mood, '007' AS "Żip",
            ARRAY[[pi(), NULL]] AS floats, ARRAY['a,"b', NULL, 'NULL'] AS texts,
            ARRAY['pg_class'::regclass] AS tables, '1 2'::int2vector"""
    expected = sql.value(f"SELECT to_jsonb(r)::text FROM ({select}) r")
    assert sql.value("SELECT pulsar.txn_query('t1', %s, %s)::text", datasource, select) == expected

    cud(sql, datasource, "INSERT INTO names VALUES (pi())", "t1")
    commit(sql)
    assert names(target) == ["3.1416"]


@pytest.mark.both_modes
@on_either
def test_a_checkout_reads_its_own_id_and_a_late_call_begins_nothing(
    db, sql, target, datasource, topic
):
    target.connect().execute("CREATE TABLE orders (id serial, item text)")
    sql.execute(f"ALTER DATABASE {db.name} SET pulsar.implicit_begin = off")
    insert = "INSERT INTO orders (item) VALUES (?) RETURNING id"

    def assert_is_not_open():
        late = db.connect()
        with expect.raises(expect.TRANSACTION_NOT_FOUND):
            query(late, datasource, insert, "late")
        with expect.raises(expect.TRANSACTION_NOT_FOUND):
            add(late, "late", datasource=datasource)
        with expect.raises(expect.TRANSACTION_NOT_FOUND):
            late.send(topic.name, "late", correlation_id="t1")
        assert states(db) == []

    assert_is_not_open()
    for ending, order_id in ("txn_abort", 1), ("txn_commit", 2):
        db.connect().call("txn_begin", "t1")
        assert query(db.connect(), datasource, insert, "tea") == [{"id": order_id}]
        (order,) = query(db.connect(), datasource, "TABLE orders")
        db.connect().send(topic.name, f"{order['item']} {order['id']}", correlation_id="t1")
        assert ask(target, "SELECT id FROM orders") == []
        db.connect().call(ending, "t1")
        assert_is_not_open()
    assert (ask(target, "SELECT id FROM orders"), names(target)) == ([2], [])
    assert texts(topic.delivered(db)) == ["tea 2"]


@pytest.mark.private_cluster({"max_prepared_transactions": "0", "pulsar.implicit_begin": "off"})
def test_txn_begin_does_not_make_a_lone_datasource_prepare(sql, remote):
    sql.call("txn_begin", "t1")
    add(sql, "A", datasource="far")
    sql.call("txn_commit", "t1")
    assert names(remote) == ["A"]


@on_either
def test_a_call_that_waits_behind_the_commit_is_late_too(db, sql, target, datasource):
    target.connect().execute("""
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON names INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION wait()""")
    gate, late = target.connect(), db.connect()
    gate.execute("SELECT pg_advisory_lock(1)")
    late.execute("SET pulsar.implicit_begin = off")
    add(sql, "A", datasource=datasource)
    ending = in_background(commit, sql)
    wait_for_waiters(target, 1)
    call = in_background(add, late, "B", datasource=datasource)
    wait_for_waiters(db, 1 if datasource else 2)
    gate.close()
    ending.result(PATIENCE)
    with expect.raises(expect.TRANSACTION_NOT_FOUND):
        call.result(PATIENCE)
    assert (names(target), states(db)) == (["A"], [])


def test_a_datasources_composite_value_is_text_unless_it_is_converted_there(sql):
    add(sql, "A", datasource="far")
    rows = query(sql, "far", "SELECT n, to_jsonb(n), box '1,1,0,0' FROM names n")
    assert rows == [{"n": "(A)", "to_jsonb": {"name": "A"}, "box": "(1,1),(0,0)"}]
    roll_back(sql)


def peak_kilobytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@on_either
def test_a_large_result_is_held_in_no_process_memory(db, sql, datasource):
    totals = """
        SELECT count(*), sum(length(j ->> 'repeat')), bool_and((j -> 'n')::int = position)
        FROM pulsar.txn_query(
            't1', %s, 'SELECT n, repeat(''x'', 2000) FROM generate_series(1, ?) n', %s
        ) WITH ORDINALITY AS rows (j, position)"""
    assert sql.row(totals, datasource, 1) == (1, 2000, True)
    before = {pid: peak_kilobytes(pid) for pid in (sql.pid, holder(db))}
    assert sql.row(totals, datasource, 40_000) == (40_000, 80_000_000, True)
    if not sanitizing():  # ASan holds on to what is freed.
        assert max(peak_kilobytes(pid) - peak for pid, peak in before.items()) < 30_000
    roll_back(sql)


@on_either
def test_a_row_that_fails_stops_the_statement_and_undoes_only_that(sql, target, datasource):
    target.connect().execute(r"""
        CREATE FUNCTION no_jsonb(n int) RETURNS json LANGUAGE sql
        AS $$INSERT INTO names VALUES (n) RETURNING '"\u0000"'::json$$""")
    failing = ROWS_THEN_SLEEP.format("no_jsonb(n)")
    sql.execute("""
        CREATE PROCEDURE catch(datasource text, query text) LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM pulsar.txn_query('t1', datasource, query);
            RAISE 'it did not fail';
        EXCEPTION WHEN untranslatable_character THEN END $$""")
    for name in "A", "B":  # As the id's first statement there, and as a later one.
        with expect.raises(expect.UNTRANSLATABLE_CHARACTER):
            query(sql, datasource, failing)
        add(sql, name, datasource=datasource)
    query(sql, None, "CALL catch(?, ?)", datasource, failing)
    commit(sql)
    assert names(target) == ["A", "B"]


@on_either
def test_a_cancel_amid_the_rows_leaves_the_id_usable(db, sql, target, datasource):
    add(sql, "A", datasource=datasource)
    call = in_background(query, sql, datasource, ROWS_THEN_SLEEP.format("n"))
    wait_for_waiters(target, 1, "Timeout")
    db.connect().execute("SELECT pg_cancel_backend(%s)", sql.pid)
    with expect.raises(expect.QUERY_CANCELED):
        call.result(PATIENCE)
    assert query(sql, datasource, "TABLE names") == [{"name": "A"}]
    commit(sql)
    assert names(target) == ["A"]


@on_either
def test_a_session_that_is_lost_amid_the_rows_gives_an_error_not_a_part(
    db, sql, target, datasource
):
    call = in_background(query, sql, datasource, ROWS_THEN_SLEEP.format("n"))
    wait_for_waiters(target, 1, "Timeout")
    db.connect().execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE datname = %s AND wait_event = 'PgSleep'",
        target.name,
    )
    with expect.raises(CONNECTION_FAILURE if datasource else expect.INVALID_TXN_STATUS):
        call.result(PATIENCE)
    roll_back(sql)
