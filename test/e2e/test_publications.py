"""A FOR ALL TABLES publication takes in the extension's own tables."""

import pytest
from psycopg.sql import SQL, Literal

from rig.waiting import wait_until
from topics import numbered, texts

pytestmark = pytest.mark.private_cluster(
    {"wal_level": "logical", "wal_retrieve_retry_interval": "100ms"}
)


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
    broker, cluster, db, sql, source, topic, new_database, origin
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
    # Within one cluster, CREATE SUBSCRIPTION would wait for itself if it made the slot.
    sql.execute("SELECT pg_create_logical_replication_slot('everything', 'pgoutput')")
    subscribe = SQL(
        "CREATE SUBSCRIPTION everything CONNECTION {} PUBLICATION everything"
        " WITH (create_slot = false)"
    )
    publisher = f"host={cluster.directory} port={cluster.port} dbname={db.name}"
    replica.connection.execute(subscribe.format(Literal(publisher)))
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
