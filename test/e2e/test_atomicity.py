"""However a transaction ends, the topic and the table agree."""

import pytest

import expect
from rig.waiting import wait_until
from topics import texts


@pytest.fixture(autouse=True)
def events(sql, topic):
    """log_event(text) writes a row and sends a message."""
    sql.execute(f"""
        CREATE TABLE events (position serial, body text UNIQUE DEFERRABLE INITIALLY DEFERRED);
        CREATE FUNCTION log_event(body text) RETURNS void LANGUAGE sql AS $$
            INSERT INTO events (body) VALUES (body);
            SELECT pulsar.txn_send('{topic.name}', body);
        $$
    """)


@pytest.fixture
def outcome(db, sql, topic):
    """The table's contents, after checking that the topic's are the same."""

    def compare():
        rows = sql.column("SELECT body FROM events ORDER BY position")
        assert texts(topic.delivered(db)) == rows
        return rows

    return compare


def test_commit(sql, topic, outcome):
    sql.execute("BEGIN; SELECT log_event('a'); SELECT log_event('b'); COMMIT")
    assert outcome() == ["a", "b"]
    assert topic.stats()["committedTxnCount"] > 0


def test_a_commit_alone_sets_off_delivery(sql, topic, judge):
    sql.execute("SELECT log_event('a')")
    assert texts(judge.first(topic.name)) == ["a"]


def test_rollback(sql, outcome):
    sql.execute("BEGIN; SELECT log_event('a'); ROLLBACK")
    sql.execute("SELECT log_event('b')")
    assert outcome() == ["b"]


def test_nothing_is_published_before_the_commit(db, sql, topic, outcome):
    with sql.transaction():
        sql.execute("SELECT log_event('a')")
        assert topic.delivered(db) == []
    assert outcome() == ["a"]


def test_an_error_undoes_the_transaction(sql, outcome):
    with expect.raises(expect.DIVISION_BY_ZERO):
        sql.execute("SELECT log_event('a'); SELECT 1 / 0")
    assert outcome() == []


def test_a_disconnect_undoes_the_transaction(db, sql, outcome):
    leaver = db.connect()
    pid = leaver.value("SELECT pg_backend_pid()")
    leaver.execute("BEGIN; SELECT log_event('a')")
    leaver.close()
    query = "SELECT pid FROM pg_stat_activity WHERE pid = %s"
    wait_until(lambda: not sql.rows(query, pid), "the backend to exit")
    assert outcome() == []


def test_savepoints(sql, outcome):
    sql.execute("""
        BEGIN;
        SELECT log_event('before');
        SAVEPOINT outer_point;
            SELECT log_event('undone directly');
            SAVEPOINT inner_point;
                SELECT log_event('released, then undone with its parent');
            RELEASE inner_point;
        ROLLBACK TO outer_point;
            SELECT log_event('undone by a second rollback');
        ROLLBACK TO outer_point;
            SELECT log_event('released');
        RELEASE outer_point;
        SAVEPOINT left_open;
            SELECT log_event('open at the commit');
        COMMIT
    """)
    assert outcome() == ["before", "released", "open at the commit"]


def test_a_savepoint_around_the_first_send(sql, outcome):
    sql.execute("""
        BEGIN;
        SAVEPOINT first; SELECT log_event('a'); ROLLBACK TO first;
        SELECT log_event('b');
        COMMIT
    """)
    assert outcome() == ["b"]


def test_exception_blocks(sql, outcome):
    sql.execute("""
        DO $$ BEGIN
            FOR n IN 1..6 LOOP
                BEGIN
                    PERFORM log_event('tried ' || n);
                    PERFORM 1 / (n % 3);
                EXCEPTION WHEN division_by_zero THEN
                    PERFORM log_event('caught ' || n);
                END;
            END LOOP;
        END $$
    """)
    assert outcome() == ["tried 1", "tried 2", "caught 3", "tried 4", "tried 5", "caught 6"]


def test_a_procedures_own_commits(sql, outcome):
    sql.execute("""
        CREATE PROCEDURE work() LANGUAGE plpgsql AS $$ BEGIN
            FOR n IN 1..4 LOOP
                PERFORM log_event(n::text);
                IF n = 2 THEN ROLLBACK; ELSE COMMIT; END IF;
            END LOOP;
            PERFORM log_event('after the last commit');
            PERFORM 1 / 0;
        END $$
    """)
    with expect.raises(expect.DIVISION_BY_ZERO):
        sql.execute("CALL work()")
    assert outcome() == ["1", "3", "4"]


def test_a_deferred_constraint_failure(sql, outcome):
    sql.execute("SELECT log_event('a')")
    sql.execute("BEGIN; SELECT log_event('b'); SELECT log_event('a')")
    with expect.raises(expect.UNIQUE_VIOLATION):
        sql.execute("COMMIT")
    assert outcome() == ["a"]


def test_a_serialization_failure_at_commit(db, outcome):
    """PostgreSQL makes this check after the extension's last chance to write."""
    winner, loser = db.connect(), db.connect()
    for session in winner, loser:
        session.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM events")
    winner.execute("SELECT log_event('winner')")
    loser.execute("SELECT log_event('loser')")
    winner.execute("COMMIT")
    with expect.raises(expect.SERIALIZATION_FAILURE):
        loser.execute("COMMIT")
    assert outcome() == ["winner"]


def test_a_trigger_sends_for_the_rows_that_commit(sql, outcome, topic):
    sql.execute(f"""
        CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pulsar.txn_send('{topic.name}', NEW.body);
            RETURN NULL;
        END $$;
        CREATE TRIGGER announce AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION announce()
    """)
    sql.execute("INSERT INTO events (body) VALUES ('a'), ('b')")
    sql.execute("BEGIN; INSERT INTO events (body) VALUES ('c'); ROLLBACK")
    sql.execute("INSERT INTO events (body) VALUES ('d')")
    assert outcome() == ["a", "b", "d"]


def test_a_deferred_trigger_adds_to_a_sealed_transaction(sql, outcome):
    sql.execute("""
        CREATE FUNCTION follow_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM log_event('after ' || NEW.body);
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER follow_up AFTER INSERT ON events INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.body = 'a') EXECUTE FUNCTION follow_up()
    """)
    sql.execute("BEGIN; SELECT log_event('a'); SELECT pulsar.txn_commit(); COMMIT")
    assert outcome() == ["a", "after a"]


@pytest.mark.parametrize(
    ("call", "sqlstate"),
    [
        ("txn_send(NULL, 'x')", expect.NULL_VALUE_NOT_ALLOWED),
        ("txn_send('non-persistent://public/default/t', 'x')", expect.INVALID_PARAMETER_VALUE),
        ("txn_send('t', 'x', properties => '[1]')", expect.INVALID_PARAMETER_VALUE),
        ("txn_send('t', 'x', server => 'unknown')", expect.UNDEFINED_OBJECT),
        ("txn_ack('not an id')", expect.INVALID_PARAMETER_VALUE),
        ("txn_receive('unknown')", expect.UNDEFINED_OBJECT),
    ],
)
def test_bad_input_leaves_earlier_operations_intact(sql, outcome, call, sqlstate):
    with sql.transaction():
        sql.execute("SELECT log_event('before')")
        with expect.raises(sqlstate), sql.transaction():
            sql.execute(f"SELECT pulsar.{call}")
        sql.execute("SELECT log_event('after')")
    assert outcome() == ["before", "after"]


def test_a_read_only_transaction_cannot_send(db, sql, topic):
    with expect.raises(expect.READ_ONLY_TRANSACTION), sql.transaction():
        sql.execute("SET TRANSACTION READ ONLY")
        sql.send(topic.name, "a")
    assert topic.delivered(db) == []
