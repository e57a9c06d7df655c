"""Dumps, template copies and pg_upgrade: a copy delivers nothing until it is told to."""

import os
import re

import psycopg
import pytest

import expect
from linked import frames
from rig.database import Database
from rig.frames import Kind
from rig.installation import staged_installation
from rig.waiting import wait_until
from topics import numbered, texts


def set_url(sql, url):
    sql.execute(f"ALTER SERVER pulsar OPTIONS (SET service_url '{url}')")


def use(db, sql, source, topic, unreachable_url):
    """Leaves "0" delivered; "1" to "3", and the acknowledgement of "a", in the backlog."""
    source.topic.publish(["a", "b"])
    sql.call("txn_wait", sql.send(topic.name, "0"))
    with sql.transaction():
        messages = sql.receive(source.subscription)
        set_url(db.connect(), unreachable_url)
        source.wait_until_unattended()
        sql.ack(*messages)
        sql.send(topic.name, "1")
    sql.send_all(topic.name, ["2", "3"])
    return messages


def assert_is_a_copy(copy, topic):
    """Adds "4" to its backlog."""
    sql = copy.connect()
    txn_id = sql.send(topic.name, "4")
    assert sql.warnings == [expect.HANDLER_CLOSED]
    with expect.raises(expect.HANDLER_CLOSED):
        sql.call("txn_wait", txn_id)
    with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
        sql.call("resume")
    copy.relay_pid()
    assert (copy.status().state, copy.status().backlog_count) == ("paused", 4)


@pytest.mark.parametrize("form", ["plain", "parallel"])
@pytest.mark.both_modes
def test_a_dump_is_restored_into_a_new_cluster_and_takes_over(
    broker, db, sql, source, topic, new_cluster, unreachable_url, listener, form
):
    acknowledged = use(db, sql, source, topic, unreachable_url)
    other = new_cluster()
    other.start()
    copy = Database(other, "restored")
    if form == "plain":
        copy.restore(db.dump())
    else:
        archive = other.directory / "archive"
        db.dump("--format=custom", f"--file={archive}")
        other.run_as_owner("pg_restore", "--jobs=3", "--exit-on-error", "-d", copy.name, archive)
    db.drop()

    set_url(copy.connect(), listener.service_url)
    assert_is_a_copy(copy, topic)
    other.restart()
    copy.relay_pid()
    assert topic.texts() == ["0"]
    assert not listener.was_contacted()

    sql = copy.connect()
    sql.call("take_over")
    wait_until(listener.was_contacted, "the copy to connect")
    set_url(sql, broker.service_url)
    sql.send(topic.name, "5")
    assert sql.warnings == []
    assert texts(topic.delivered(copy)) == numbered(6)
    with expect.raises(expect.TRANSACTION_CONFLICT):
        sql.ack(*acknowledged)
    assert source.remaining(sql) == ["b"]


def test_the_data_alone_is_restored_into_a_server_without_an_identity(db, sql, topic, new_database):
    sql.call("pause")
    sql.send(topic.name, "a")
    copy = new_database()
    copy.restore(db.dump("--schema-only"))
    copy.restore(db.dump("--data-only"))
    copy.connect().call("take_over")
    assert texts(topic.delivered(copy)) == ["a"]


def test_a_backlog_that_is_restored_without_its_server_shows(broker, db, sql, topic, new_database):
    sql.call("pause")
    txn_id = sql.send(topic.name, "a")
    copy = new_database()
    copy.add_server(broker.service_url)
    copy.restore(db.dump("--data-only", "--exclude-schema=pulsar"))
    restored = copy.connect()
    assert restored.backlog() == []

    result = copy.psql("\\set ON_ERROR_STOP off\n" + db.dump("--data-only"))
    assert "servers_name_key" in result.stderr
    assert restored.rows("SELECT id, server, error FROM pulsar.backlog") == [
        (txn_id, None, "it was restored without its server")
    ]
    assert texts(restored.discard(txn_id)) == ["a"]
    restored.execute("DROP EXTENSION pg_pulsar CASCADE")


@pytest.mark.both_modes
def test_a_copy_takes_over_from_an_original_that_has_delivered_meanwhile(
    broker, db, sql, source, topic, new_database, unreachable_url
):
    use(db, sql, source, topic, unreachable_url)
    dump = db.dump().replace(unreachable_url, broker.service_url)
    set_url(sql, broker.service_url)
    db.wait_for_delivery()

    copy = new_database()
    copy.restore(dump)
    assert_is_a_copy(copy, topic)
    assert db.status().state == "running"

    copy.connect().call("take_over")
    assert texts(topic.delivered(copy)) == numbered(5)
    sql.send(topic.name, "5")
    db.wait_for_state("superseded")
    assert texts(topic.delivered(copy)) == numbered(5)
    assert source.remaining(copy.connect()) == ["b"]

    sql.call("take_over")
    assert texts(topic.delivered(db)) == numbered(6)


def test_a_displaced_original_stops_receiving_though_it_sends_nothing(
    link, db, sql, source, new_database
):
    """Each database has an inbox of its own, so two that receive could apply a message twice."""
    copy = new_database()
    copy.restore(db.dump())
    set_url(sql, link.service_url)
    link.wait_for(frames(Kind.SUBSCRIBE, source.topic.name))
    db.wait_for_state("running")
    writes = link.frames(frames(Kind.SEND))

    copy.connect().call("take_over")
    db.wait_for_state("superseded")
    assert link.frames(frames(Kind.SEND)) == writes  # It did not have to write to find out.
    source.topic.publish(numbered(20))
    assert source.remaining(copy.connect()) == numbered(20)
    assert len(source.stats()["consumers"]) == 1


def test_nor_does_it_hand_out_what_it_held_when_it_was_paused(db, sql, source, new_database):
    source.topic.publish(["a"])
    sql.receive(source.subscription)
    copy = new_database()
    copy.restore(db.dump())
    sql.call("pause")
    source.wait_until_unattended()
    copy.connect().call("take_over")
    assert source.remaining(copy.connect()) == ["a"]

    def is_refused():
        try:
            assert sql.poll(source.subscription, 1) == []
        except psycopg.Error as error:
            return error.sqlstate == expect.HANDLER_CLOSED
        return db.status().state == "waiting"

    sql.call("resume")
    wait_until(is_refused, "the original to find out")


def test_a_relay_that_starts_during_a_restore_prunes_nothing(db, sql, source, new_database):
    """Until their subscription is restored, claims look like those of a dropped one."""
    source.topic.publish(["a"])
    acknowledged = source.take(sql)
    dump = db.dump()
    subscriptions = re.search(r"^COPY pulsar.subscription_catalog .*?^\\\.\n", dump, re.M | re.S)[0]
    copy = new_database()
    copy.restore(dump.replace(subscriptions, ""))
    copy.connect().send(source.topic.name, "starts the relay")
    copy.restart_relay()  # Each sweeps in its first turn.
    with expect.raises(expect.HANDLER_CLOSED), (sql := copy.connect()).transaction():
        sql.call("txn_begin")
    copy.restart_relay()
    copy.restore(subscriptions)
    with expect.raises(expect.TRANSACTION_CONFLICT):
        copy.connect().ack(*acknowledged)


def test_the_later_of_two_restores_of_one_dump_takes_over(db, sql, topic, new_database):
    sql.call("txn_wait", sql.send(topic.name, "0"))
    sql.call("pause")
    sql.send(topic.name, "1")
    dump = db.dump()
    first, second = new_database(), new_database()
    for copy in first, second:
        copy.restore(dump)
        copy.connect().call("take_over")
        assert texts(topic.delivered(copy)) == numbered(2)
    first.connect().send(topic.name, "stray")
    first.wait_for_state("superseded")
    assert texts(topic.delivered(second)) == numbered(2)


def test_a_dump_of_the_schema_makes_a_new_installation(db, sql, topic, new_database):
    sql.call("pause")
    sql.send(topic.name, "original")
    copy = new_database()
    copy.restore(db.dump("--schema-only"))

    copy_sql = copy.connect()
    assert copy_sql.backlog() == []
    copy_sql.send(topic.name, "copy")
    assert copy_sql.warnings == []
    assert texts(topic.delivered(copy)) == ["copy"]
    assert copy.witness_topic() != db.witness_topic()
    sql.call("resume")
    assert texts(topic.delivered(db)) == ["copy", "original"]


@pytest.mark.parametrize("choice", ["take_over", "reset"])
@pytest.mark.both_modes
def test_a_template_copy(broker, db, sql, source, topic, new_database, unreachable_url, choice):
    use(db, sql, source, topic, unreachable_url)
    db.disconnect()
    copy = new_database(f'TEMPLATE "{db.name}"')
    copy_sql = copy.connect()
    set_url(copy_sql, broker.service_url)
    assert_is_a_copy(copy, topic)
    assert topic.texts() == ["0"]
    assert source.stats()["consumers"] == []

    copy_sql.call(choice)
    copy_sql.send(topic.name, "5")
    if choice == "take_over":
        assert texts(topic.delivered(copy)) == numbered(6)
        set_url(db.connect(), broker.service_url)
        db.wait_for_state("superseded")
        assert topic.texts() == numbered(6)
    else:
        assert texts(topic.delivered(copy)) == ["0", "5"]
        set_url(db.connect(), broker.service_url)
        assert texts(topic.delivered(db)) == ["0", "5", "1", "2", "3"]


def test_a_template_goes_on_delivering_unprompted(
    broker, db, sql, namespace, new_topic, new_database
):
    namespace.forbid_topic_creation()
    topic = new_topic(namespace=namespace)
    sql.wait_for_status(sql.send(topic.name, "a"), "blocked")
    db.disconnect()
    new_database(f'TEMPLATE "{db.name}"')
    broker.admin.create_topic(topic.name)
    assert texts(topic.judge.first(topic.name)) == ["a"]
    assert texts(topic.delivered(db)) == ["a"]


@pytest.fixture
def upgrade(installation):
    """The PostgreSQL that `scripts/test --upgrade-to` chose, or else the same one."""
    if pg_config := os.environ.get("PG_PULSAR_UPGRADE_TO"):
        with staged_installation(pg_config) as newer:
            yield newer
    else:
        yield installation


def start_upgraded(db, successor):
    successor.start()
    upgraded = db.within(successor)
    # Only from version 15 does pg_upgrade keep the OID that tells a database from its copies.
    if successor.installation.major < 15:
        assert upgraded.status().state == "paused"
        upgraded.connect().call("take_over")
    return upgraded


@pytest.mark.private_cluster
@pytest.mark.both_modes
def test_pg_upgrade_goes_on_delivering(
    broker, cluster, db, sql, source, topic, upgrade, new_cluster, unreachable_url
):
    acknowledged = use(db, sql, source, topic, unreachable_url)
    # The servers that pg_upgrade starts have the extension enabled, and a broker within reach.
    cluster.configure({"pulsar.enabled": "off"})
    set_url(sql, broker.service_url)
    cluster.stop()
    cluster.settings["pulsar.enabled"] = "on"
    successor = new_cluster(of=upgrade)
    successor.upgrade_from(cluster)
    assert topic.texts() == ["0"]

    upgraded = start_upgraded(db, successor)
    upgraded.wait_for_delivery()
    sql = upgraded.connect()
    sql.send(topic.name, "4")
    assert sql.warnings == []
    assert texts(topic.delivered(upgraded)) == numbered(5)
    with expect.raises(expect.TRANSACTION_CONFLICT):
        sql.ack(*acknowledged)
    assert source.remaining(sql) == ["b"]


@pytest.mark.private_cluster
def test_pg_upgrade_keeps_a_publication_and_its_sink(
    cluster, db, sql, source, upgrade, new_cluster
):
    sql.execute("""
        CREATE TABLE t (dropped integer, id integer PRIMARY KEY); ALTER TABLE t DROP dropped;
        CREATE TABLE mirror (LIKE t INCLUDING ALL); INSERT INTO t VALUES (1), (2)""")
    sql.call("publish_table", "t", source.topic.name)
    sql.call("create_sink", source.subscription, "mirror", on_new_column="add")
    wait_until(lambda: len(sql.rows("TABLE mirror")) == 2, "the snapshot")
    cluster.stop()
    successor = new_cluster(of=upgrade)
    successor.upgrade_from(cluster)

    sql = start_upgraded(db, successor).connect()
    sql.execute("DELETE FROM t WHERE id = 1; ALTER TABLE t ADD a text DEFAULT 'new'")
    rows = "SELECT mirror::text FROM mirror"
    wait_until(lambda: sql.column(rows) == ["(2,new)"], "the changes")


@pytest.mark.private_cluster
def test_pg_upgrade_keeps_grants(cluster, db, sql, source, upgrade, new_cluster):
    sql.execute("CREATE ROLE app LOGIN")
    sql.call("grant_send", "app", source.topic.name)
    sql.call("grant_receive", "app", source.subscription)
    cluster.stop()
    successor = new_cluster(of=upgrade)
    successor.upgrade_from(cluster)

    app = start_upgraded(db, successor).connect("app")
    app.send(source.topic.name, "a")
    assert texts(source.take(app)) == ["a"]


@pytest.mark.private_cluster
def test_pg_upgrade_after_a_failover(cluster, db, sql, topic, upgrade, new_standby, new_cluster):
    """The timeline starts again at 1, which must not make the upgrade look like an old primary."""
    standby = new_standby()
    cluster.stop()
    standby.promote()
    promoted = db.within(standby)
    sql = promoted.connect()
    sql.call("txn_wait", sql.send(topic.name, "0"))
    standby.stop()

    successor = new_cluster(of=upgrade)
    successor.upgrade_from(standby)
    upgraded = start_upgraded(db, successor)
    upgraded.connect().send(topic.name, "1")
    assert texts(topic.delivered(upgraded)) == numbered(2)
