"""Living with what else goes on in a database: maintenance, migrations, other sessions."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pulsar
import pytest

import expect
from rig.database import Database
from rig.waiting import wait_until
from topics import texts


@pytest.mark.parametrize(
    "statement",
    [
        r"SELECT pulsar.txn_send(U&'public/missing/\65e5', 'x'), pulsar.txn_commit()",
        r'CALL U&"\65e5"()',
    ],
    ids=["in the message", "in the context"],
)
def test_a_warning_after_commit_needs_no_character_that_the_client_lacks(sql, statement):
    sql.execute(
        r"""CREATE PROCEDURE U&"\65e5"() LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pulsar.txn_send('public/missing/topic', 'x'), pulsar.txn_commit(); COMMIT; END $$"""
    )
    sql.execute("SET client_encoding = LATIN1")
    sql.execute(statement)
    assert sql.warnings == ["PS111"]
    assert sql.value("SELECT count(*) FROM pulsar.backlog") == 1


def test_nor_does_its_severity(monkeypatch, new_cluster, unreachable_url):
    """PostgreSQL translates that. The locale's name alone decides into what."""
    cluster = new_cluster({"lc_messages": "ru_RU.UTF-8"})
    (cluster.directory / "ru_RU.UTF-8").symlink_to("/usr/lib/locale/C.utf8")
    monkeypatch.setenv("LOCPATH", str(cluster.directory))
    monkeypatch.delenv("LANGUAGE", raising=False)
    cluster.start()
    db = Database(cluster, "russian")
    db.add_server(unreachable_url)
    with closing(db.connect()) as sql:
        sql.execute("SET client_encoding = LATIN1")
        sql.execute("SELECT pulsar.txn_send('t', 'x'), pulsar.txn_commit(timeout => '10ms')")
        assert sql.warnings == [expect.END_TRANSACTION_TIMEOUT]
        sql.execute("RESET client_encoding")
        with expect.raises(expect.DIVISION_BY_ZERO) as caught:
            sql.execute("SELECT 1 / 0")
        assert not caught.value.diag.severity.isascii()


@pytest.mark.parametrize("ending", ["txn_status", "txn_abort"], ids=["sent", "aborted"])
def test_a_temporary_file_is_logged_before_the_commit(sql, topic, ending):
    """Logging fails here, for the context has a character that the client lacks."""
    sql.execute(
        rf"""CREATE TABLE orders (n int);
        CREATE PROCEDURE U&"\65e5"() LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO orders VALUES (1);
        BEGIN  -- Only a subtransaction uses the file.
            PERFORM pulsar.txn_send('{topic.name}', repeat('x', 2000000)), pulsar.{ending}();
        EXCEPTION WHEN division_by_zero THEN NULL; END;
        COMMIT; END $$"""
    )
    sql.execute("SET client_encoding = LATIN1; SET log_temp_files = 0")
    sql.execute("SET client_min_messages = log")
    with expect.raises(expect.UNTRANSLATABLE_CHARACTER):
        sql.execute(r'CALL U&"\65e5"()')
    assert (sql.rows("TABLE orders"), sql.backlog()) == ([], [])


def test_a_waiting_commit_does_not_hold_up_drop_database(new_database, unreachable_url):
    db, other = new_database(), new_database()
    db.add_server(unreachable_url)
    sql, watcher = db.connect(), db.connect()
    statement = "SELECT pulsar.txn_send('t', 'x'), pulsar.txn_commit(timeout => '1h')"
    with ThreadPoolExecutor() as pool:
        commit = pool.submit(sql.execute, statement)
        try:
            wait_until(lambda: watcher.rows("TABLE pulsar.backlog"), "the commit")
            other.drop()
            assert not commit.done()
        finally:
            sql.connection.cancel()
        commit.result()
    assert sql.warnings == [expect.END_TRANSACTION_TIMEOUT]


def test_a_claim_made_during_reindex_concurrently_stays(db, sql, source):
    source.topic.publish(["a"])
    old_snapshot = db.connect()
    old_snapshot.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    phase = "SELECT phase FROM pg_stat_progress_create_index WHERE datname = current_database()"
    with ThreadPoolExecutor() as pool:
        reindex = pool.submit(db.connect().execute, "REINDEX TABLE CONCURRENTLY pulsar.inbox")
        try:
            wait_until(lambda: sql.column(phase) == ["waiting for old snapshots"], "validation")
            with sql.transaction():
                (message,) = sql.receive(source.subscription)
                sql.ack(message)
        finally:
            old_snapshot.execute("COMMIT")
        reindex.result()
    with expect.raises(expect.TRANSACTION_CONFLICT):
        sql.ack(message)


def test_an_index_that_cannot_be_maintained_is_refused(db, sql, topic):
    sql.execute("CREATE INDEX added ON pulsar.journal ((bytes + 1))")
    with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
        sql.send(topic.name, "refused")
    sql.execute("DROP INDEX pulsar.added; CREATE INDEX ON pulsar.journal (committed_at)")
    sql.send(topic.name, "sent")
    assert texts(topic.delivered(db)) == ["sent"]


def test_a_refused_unsubscribe_holds_up_no_delivery(db, sql, new_source, topic, judge):
    source = new_source(type="shared")
    source.topic.publish(["a"])
    sql.execute("BEGIN")
    sql.ack(*sql.receive(source.subscription))
    shared = pulsar.ConsumerType.Shared
    with closing(judge.client.subscribe(source.topic.name, source.subscription, shared)):
        sql.call("drop_subscription", source.subscription, unsubscribe=True)
        sql.execute("COMMIT")
        sql.send(topic.name, "unrelated")
        assert texts(topic.delivered(db)) == ["unrelated"]


def test_a_server_from_a_schema_file_works_from_its_first_use(broker, db, sql, topic):
    db.relay_pid()
    sql.execute("SET check_function_bodies = off")
    sql.execute(
        "CREATE SERVER late FOREIGN DATA WRAPPER pulsar"
        f" OPTIONS (service_url '{broker.service_url}')"
    )
    with sql.transaction():
        sql.call("txn_begin", server="late")
        sql.send(topic.name, "a", server="late")
    assert texts(topic.delivered(db)) == ["a"]


def test_commit_prepared_starts_the_first_relay(broker, new_database, topic, judge):
    db = new_database()
    sql = db.connect()
    sql.execute("CREATE EXTENSION pg_pulsar")
    sql.execute("BEGIN")
    sql.execute(
        "CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar"
        f" OPTIONS (service_url '{broker.service_url}')"
    )
    sql.send(topic.name, "a")
    sql.execute(f"PREPARE TRANSACTION '{db.name}'")
    db.cluster.stop()
    db.cluster.start()
    db.connect().execute(f"COMMIT PREPARED '{db.name}'")
    assert texts(judge.first(topic.name)) == ["a"]


def test_many_refused_topics_leave_the_others_flowing(db, sql, topic, judge):
    sql.call("pause")
    for number in range(100):
        sql.send(f"public/missing/topic{number}", "x")
    sql.send(topic.name, "healthy")
    sql.call("resume")
    assert texts(judge.first(topic.name)) == ["healthy"]
    states = "SELECT state, count(*) FROM pulsar.backlog GROUP BY 1"
    wait_until(lambda: sql.rows(states) == [("blocked", 100)], "each to be blocked")
