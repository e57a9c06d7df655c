"""Dropping and renaming servers, the extension and databases."""

import pytest

import expect
from rig.database import RELAY
from rig.waiting import wait_until
from topics import numbered, texts

DROPS = ["DROP SERVER pulsar", "DROP EXTENSION pg_pulsar CASCADE"]


def relays_of(observer, database):
    query = "SELECT pid FROM pg_stat_activity WHERE backend_type = %s AND datname = %s"
    return observer.column(query, RELAY, database)


@pytest.mark.parametrize(
    "drop", [*DROPS, "DROP SCHEMA pulsar CASCADE", "DROP SERVER IF EXISTS absent, pulsar CASCADE"]
)
def test_a_backlog_prevents_a_drop(db, sql, topic, drop):
    sql.call("pause")
    sql.send(topic.name, "a")
    with expect.raises(expect.OBJECT_IN_USE) as caught:
        sql.execute(drop)
    assert "discard" in caught.value.diag.message_hint
    sql.call("resume")
    assert texts(topic.delivered(db)) == ["a"]


@pytest.mark.parametrize("drop", DROPS)
def test_a_drop_waits_for_open_transactions(db, sql, topic, drop):
    sql.call("pause")
    dropper = db.connect()
    dropper.execute("SET lock_timeout = '200ms'")
    with sql.transaction():
        sql.send(topic.name, "a")
        with expect.raises(expect.LOCK_NOT_AVAILABLE):
            dropper.execute(drop)
        with expect.raises(expect.OBJECT_IN_USE), sql.transaction():
            sql.execute(drop)
    sql.call("resume")
    assert texts(topic.delivered(db)) == ["a"]


@pytest.mark.parametrize("drop", DROPS)
def test_a_drop_waits_for_prepared_transactions(db, sql, topic, drop):
    sql.execute("BEGIN")
    sql.send(topic.name, "a")
    sql.execute(f"PREPARE TRANSACTION '{db.name}'")
    try:
        with expect.raises(expect.LOCK_NOT_AVAILABLE), sql.transaction():
            sql.execute("SET LOCAL lock_timeout = '200ms'")
            sql.execute(drop)
    finally:
        sql.execute(f"COMMIT PREPARED '{db.name}'")
    assert texts(topic.delivered(db)) == ["a"]


@pytest.mark.parametrize("drop", DROPS)
def test_a_drop_disconnects_and_a_new_server_starts_afresh(broker, db, sql, source, topic, drop):
    sql.call("txn_wait", sql.send(topic.name, "0"))
    old_witness = db.witness_topic()
    with sql.transaction():
        sql.call("pause")
        txn_id = sql.send(topic.name, "discarded")
    with sql.transaction():
        sql.discard(txn_id)
        sql.execute(drop)
    wait_until(lambda: not relays_of(sql, db.name), "the relay to retire")
    wait_until(lambda: not topic.stats()["publishers"], "the producer to leave")
    source.wait_until_unattended()

    db.add_server(broker.service_url)
    sql.send(topic.name, "1")
    assert texts(topic.delivered(db)) == numbered(2)
    assert db.witness_topic() != old_witness
    with expect.raises(expect.UNDEFINED_OBJECT):
        sql.poll(source.subscription, 1)


@pytest.mark.parametrize("drop", DROPS)
def test_a_drop_that_is_rolled_back_changes_nothing(db, sql, source, topic, drop):
    source.topic.publish(["a", "b"])
    source.take(sql)
    db.wait_for_delivery()
    with sql.transaction(rollback=True):
        sql.execute(drop)
    sql.send(topic.name, "sent")
    assert texts(topic.delivered(db)) == ["sent"]
    assert source.remaining(sql) == ["b"]


def test_a_renamed_server_keeps_its_backlog_and_subscriptions(broker, db, sql, source, topic):
    source.topic.publish(["a", "b"])
    source.take(sql)
    sql.call("txn_wait", sql.send(topic.name, "0"))
    witness = db.witness_topic()
    sql.call("pause")
    txn_id = sql.send(topic.name, "1")

    db.connect().execute("ALTER SERVER pulsar RENAME TO renamed")
    with expect.raises(expect.UNDEFINED_OBJECT):
        sql.send(topic.name, "to the old name")
    assert sql.rows("SELECT id, server FROM pulsar.backlog") == [(txn_id, "renamed")]
    assert db.witness_topic("renamed") == witness

    # A new server under the old name inherits nothing.
    db.add_server(broker.service_url)
    sql.call("txn_wait", sql.send(topic.name, "newcomer"))
    sql.send(topic.name, "2", server="renamed")
    sql.call("resume", "renamed")
    assert texts(topic.delivered(db)) == ["0", "newcomer", "1", "2"]
    assert source.remaining(sql) == ["b"]


@pytest.mark.private_cluster
@pytest.mark.parametrize("force", [False, True])
def test_dropping_a_database_with_a_backlog_starts_no_restart_loop(
    cluster, db, new_database, topic, listener, force
):
    doomed = new_database()
    doomed.add_server(listener.service_url)
    doomed.connect().send(topic.name, "dropped")
    wait_until(listener.was_contacted, "the relay to connect")
    doomed.drop(force=force)

    # Restarting another relay takes the launcher through as many rounds as a loop would need.
    position = cluster.log_position()
    for _ in range(2):
        db.restart_relay()
    assert topic.delivered(db) == []
    assert "does not exist" not in cluster.log(position)
    query = "SELECT datname FROM pg_stat_activity WHERE backend_type = %s"
    assert db.connect().column(query, RELAY) == [db.name]


def test_a_drop_of_the_database_that_fails_leaves_it_delivering(db, sql, new_database, topic):
    sql.call("txn_wait", sql.send(topic.name, "0"))
    dropper = new_database().connect()
    dropper.execute("SET statement_timeout = '500ms'")
    with expect.raises(expect.QUERY_CANCELED):
        dropper.execute(f'DROP DATABASE "{db.name}"')  # It waits for `sql` to leave.
    sql.send(topic.name, "1")
    assert texts(topic.delivered(db)) == numbered(2)


def test_a_renamed_database_is_no_copy(db, sql, new_database, topic):
    sql.call("pause")
    sql.send(topic.name, "a")
    db.disconnect()
    new_database().connect().execute(f'ALTER DATABASE "{db.name}" RENAME TO "{db.name}_2"')
    db.name += "_2"
    db.connect().call("resume")
    assert texts(topic.delivered(db)) == ["a"]


def test_two_databases_swap_their_names_in_one_transaction(broker, db, new_database, topic):
    staged = new_database()
    staged.add_server(broker.service_url)
    for each in db, staged:
        each.relay_pid()
    other = new_database().connect()
    with other.transaction():
        for old, new in (db.name, db.name + "_2"), (staged.name, db.name):
            other.execute(f'ALTER DATABASE "{old}" RENAME TO "{new}"')
    db.name, staged.name = db.name + "_2", db.name
    for each in db, staged:
        each.connect().send(topic.name, each.name)
        each.wait_for_delivery()
    assert topic.texts() == [db.name, staged.name]


def test_a_rename_that_is_rolled_back_to_a_savepoint_frees_the_relay(db, new_database):
    stopped = db.relay_pid()
    other = new_database().connect()
    with other.transaction():
        with other.transaction(rollback=True):
            other.execute(f'ALTER DATABASE "{db.name}" RENAME TO "{db.name}_2"')
        assert db.relay_pid() != stopped


@pytest.mark.private_cluster({"pulsar.max_servers": "1"})
def test_a_reset_needs_no_second_slot(cluster, db, sql, topic):
    db.wait_for_state("running")
    sql.call("reset")
    sql.send(topic.name, "a")
    assert texts(topic.delivered(db)) == ["a"]
    assert "too many pulsar servers" not in cluster.log()
