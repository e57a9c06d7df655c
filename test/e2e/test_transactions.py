"""Beginning and ending a messaging transaction explicitly, with the broker up."""

import uuid

import expect
from topics import texts


def test_one_id_names_the_transaction_throughout(db, sql, topic):
    with sql.transaction():
        txn_id = sql.call("txn_begin")
        assert sql.call("txn_status") == "open"
        assert sql.call("txn_begin") == sql.send(topic.name, "a") == txn_id
        assert sql.call("txn_commit") == sql.call("txn_commit") == txn_id
        assert sql.call("txn_status") == "sealed"
    assert [m.properties["pg_txn_id"] for m in topic.delivered(db)] == [str(txn_id)]


def test_after_txn_commit_the_commit_waits_for_the_broker(sql, topic, judge):
    with sql.transaction():
        txn_id = sql.send(topic.name, "a")
        sql.call("txn_commit")
    assert sql.call("txn_status", txn_id) == "delivered"
    assert sql.warnings == []
    assert texts(judge.read(topic.name)) == ["a"]


def test_the_database_decides_after_txn_commit(db, sql, topic):
    with sql.transaction(rollback=True):
        txn_id = sql.send(topic.name, "a")
        sql.call("txn_commit")
    assert topic.delivered(db) == []
    assert sql.call("txn_status", txn_id) == "not_found"


def test_a_sealed_transaction_takes_more_only_after_txn_begin(db, sql, topic):
    with sql.transaction():
        sql.send(topic.name, "a")
        sql.call("txn_commit")
        with expect.raises(expect.INVALID_TXN_STATUS), sql.transaction():
            sql.send(topic.name, "refused")
        with expect.raises(expect.INVALID_TXN_STATUS), sql.transaction():
            sql.call("txn_abort")
        sql.call("txn_begin")
        sql.send(topic.name, "b")
    assert texts(topic.delivered(db)) == ["a", "b"]


def test_txn_abort_drops_the_operations_and_keeps_the_rows(db, sql, source, topic):
    source.topic.publish(["in"])
    with sql.transaction():
        sql.execute("CREATE TABLE kept AS SELECT 1")
        sql.ack(*sql.receive(source.subscription))
        txn_id = sql.send(topic.name, "dropped")
        assert sql.call("txn_abort") == txn_id
        assert sql.call("txn_status") == "aborted"
        with expect.raises(expect.INVALID_TXN_STATUS), sql.transaction():
            sql.call("txn_commit")
        sql.call("txn_begin")
        sql.send(topic.name, "sent")
    assert sql.value("TABLE kept") == 1
    assert texts(topic.delivered(db)) == ["sent"]
    assert source.remaining(sql) == ["in"]


def test_a_savepoint_undoes_txn_abort(db, sql, topic):
    with sql.transaction():
        sql.send(topic.name, "a")
        with sql.transaction(rollback=True):
            sql.call("txn_abort")
    assert texts(topic.delivered(db)) == ["a"]


def test_txn_wait_may_be_repeated_from_any_session(db, sql, topic, judge):
    txn_id = sql.send(topic.name, "a")
    for session in db.connect(), sql, sql:
        session.call("txn_wait", txn_id)
        assert session.call("txn_status", txn_id) == "delivered"
    assert texts(judge.read(topic.name)) == ["a"]


def test_txn_wait_knows_only_committed_transactions(sql, topic):
    with sql.transaction(rollback=True):
        rolled_back = sql.send(topic.name, "a")
    for txn_id in rolled_back, uuid.uuid4():
        with expect.raises(expect.TRANSACTION_NOT_FOUND):
            sql.call("txn_wait", txn_id)


def test_a_lone_txn_begin_draws_a_warning(sql):
    with sql.transaction():
        sql.call("txn_begin")
    assert sql.warnings == []
    sql.call("txn_begin")
    assert len(sql.warnings) == 1


def test_status_counts_deliveries(db, sql, topic):
    before = sql.value("SELECT deliveries FROM pulsar.status")
    sql.send(topic.name, "a")
    assert texts(topic.delivered(db)) == ["a"]
    status = sql.row("TABLE pulsar.status")
    assert (status.server, status.state) == ("pulsar", "running")
    assert (status.backlog_count, status.backlog_bytes, status.backlog_age) == (0, 0, None)
    assert status.deliveries > (before or 0)
    assert (status.redos, status.suppressed_redeliveries) == (0, 0)
