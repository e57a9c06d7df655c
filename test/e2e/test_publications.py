"""A FOR ALL TABLES publication takes in the extension's own tables."""

import pytest
from psycopg.sql import SQL, Literal

from rig.waiting import wait_until
from topics import numbered, texts

pytestmark = pytest.mark.private_cluster(
    {"wal_level": "logical", "wal_retrieve_retry_interval": "100ms"}
)


def subscribe(replica, publisher, options=""):
    # Within one cluster, CREATE SUBSCRIPTION would wait for itself if it made the slot.
    slot = "SELECT pg_create_logical_replication_slot('everything', 'pgoutput')"
    publisher.connect().execute(slot)
    statement = SQL(
        "CREATE SUBSCRIPTION everything CONNECTION {} PUBLICATION everything"
        f" WITH (create_slot = false{options})"
    )
    cluster = publisher.cluster
    conninfo = f"host={cluster.directory} port={cluster.port} dbname={publisher.name}"
    replica.connection.execute(statement.format(Literal(conninfo)))


def test_a_publication_does_not_get_in_the_way(db, sql, source, topic):
    """It forbids deleting from a table that has no replica identity."""
    sql.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    relay = db.relay_pid()
    source.topic.publish(["a"])
    with sql.transaction():
        sql.ack(*sql.receive(source.subscription))
        sql.send(topic.name, "result of a")
    assert texts(topic.delivered(db)) == ["result of a"]
    source.wait_until_empty()
    assert db.relay_pid() == relay


@pytest.mark.parametrize("origin", ["own server", "schema dump"])
def test_a_subscriber_with_the_extension_delivers_only_its_own(
    broker, db, sql, source, topic, new_database, origin
):
    sql.execute("CREATE TABLE items (n int PRIMARY KEY)")
    subscriber = new_database()
    if origin == "schema dump":
        subscriber.restore(db.dump("--schema-only"))
    else:
        subscriber.add_server(broker.service_url)
        subscriber.connect().execute("CREATE TABLE items (n int PRIMARY KEY)")
    replica = subscriber.connect()
    insert = "INSERT INTO items VALUES (%s) RETURNING pulsar.txn_send(%s, n::text)"

    def wait_for_replication(count):
        wait_until(lambda: replica.value("SELECT count(*) FROM items") == count, "replication")

    # One journal row goes by the initial copy, and one by the stream.
    sql.call("pause")
    sql.execute(insert, 0, topic.name)
    sql.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    subscribe(replica, db)
    synchronised = "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"
    wait_until(lambda: replica.value(synchronised), "the initial copy")
    sql.execute(insert, 1, topic.name)
    wait_for_replication(2)

    assert replica.backlog() == []
    replica.send(topic.name, "from the subscriber")
    assert texts(topic.delivered(subscriber)) == ["from the subscriber"]

    # Now the stream has updates and deletions of rows that the subscriber lacks.
    sql.call("resume")
    source.topic.publish(["a"])
    source.take(sql)
    db.wait_for_delivery()
    sql.execute(insert, 2, topic.name)
    wait_for_replication(3)
    subscriber.wait_for_delivery()
    assert texts(topic.delivered(db)) == ["from the subscriber", *numbered(3)]
    assert subscriber.witness_topic() != db.witness_topic()
    assert subscriber.status().state == db.status().state == "running"


def test_a_replicated_commit_prepared_is_delivered(db, sql, topic, new_database):
    """An apply worker runs no COMMIT PREPARED statement that would tell the relay."""
    publisher = new_database()
    origin = publisher.connect()
    for session in origin, sql:
        session.execute("CREATE TABLE items (n int PRIMARY KEY)")
    origin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    sql.execute(f"""
        CREATE TRIGGER publish AFTER INSERT ON items
        FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('{topic.name}');
        ALTER TABLE items ENABLE ALWAYS TRIGGER publish""")
    subscribe(sql, publisher, ", two_phase, copy_data = false")
    sql.call("txn_wait", sql.send(topic.name, "before"))

    origin.execute("BEGIN; INSERT INTO items VALUES (1); PREPARE TRANSACTION 'x'")
    prepared = "SELECT FROM pg_prepared_xacts WHERE database = current_database()"
    wait_until(lambda: sql.rows(prepared), "the subscriber to prepare")
    origin.execute("COMMIT PREPARED 'x'")
    assert len(topic.judge.first(topic.name, 2)) == 2
