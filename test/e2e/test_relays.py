"""The launcher, a relay for each database, and the connections that backends share."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import expect
from rig.database import LAUNCHER, RELAY
from rig.waiting import wait_until
from topics import numbered, texts


def test_many_backends_share_a_few_connections(db, source, topic):
    sessions = [db.connect() for _ in range(30)]
    source.topic.publish(numbered(30))

    def forward(session):
        with session.transaction():
            (message,) = session.receive(source.subscription)
            session.send(topic.name, message.payload)
            session.ack(message)
            session.call("txn_commit")

    with ThreadPoolExecutor(len(sessions)) as threads:
        list(threads.map(forward, sessions))

    producers, consumers = topic.stats()["publishers"], source.stats()["consumers"]
    assert (len(producers), len(consumers)) == (1, 1)
    assert len({peer["address"] for peer in producers + consumers}) <= 2
    assert sorted(texts(topic.delivered(db)), key=int) == numbered(30)


def test_commits_that_waited_for_each_other_keep_their_order(db, sql, topic):
    sql.execute("CREATE TABLE counter AS SELECT -1 AS n")

    def count(session):
        for _ in range(50):
            session.execute(
                "UPDATE counter SET n = n + 1 RETURNING pulsar.txn_send(%s, n::text)", topic.name
            )

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(count, [db.connect() for _ in range(6)]))
    assert texts(topic.delivered(db)) == numbered(300)


def test_two_databases_send_to_one_topic(broker, db, sql, new_database, topic):
    other = new_database()
    other.add_server(broker.service_url)
    other_sql = other.connect()
    for number in numbered(10):
        sql.send(topic.name, number, key="first")
        other_sql.send(topic.name, number, key="second")
    other.wait_for_delivery()
    messages = topic.delivered(db)
    for key in "first", "second":
        assert texts(message for message in messages if message.key == key) == numbered(10)
    assert db.relay_pid() != other.relay_pid()


def test_one_transaction_uses_two_servers(broker, db, sql, topic, judge):
    namespace = f"public/{db.name}"
    broker.admin.create_namespace(namespace)
    db.add_server(broker.service_url, "second", namespace=namespace)
    elsewhere = f"persistent://{namespace}/{topic.name}"
    sql.call("create_subscription", "s", topic.name, server="second")
    assert "s" in broker.admin.subscriptions(elsewhere)

    for rollback in True, False:
        with sql.transaction(rollback=rollback):
            sql.send(topic.name, "default")
            sql.send(topic.name, "by argument", server="second")
            sql.execute("SET LOCAL pulsar.server = 'second'")
            sql.send(topic.name, "by setting")
    assert texts(topic.delivered(db)) == ["default"]
    assert texts(judge.read(elsewhere)) == ["by argument", "by setting"]
    assert sql.column("SELECT server FROM pulsar.status ORDER BY 1") == ["pulsar", "second"]


def test_an_unreachable_server_does_not_hold_up_another(db, sql, topic, judge, unreachable_url):
    db.add_server(unreachable_url, "unreachable")
    stuck = sql.send(topic.name, "stuck", server="unreachable")
    sql.call("txn_wait", sql.send(topic.name, "a"))
    assert texts(judge.read(topic.name)) == ["a"]
    assert sql.rows("SELECT id, server FROM pulsar.backlog") == [(stuck, "unreachable")]


def test_dropping_a_database_stops_its_relay(db, sql, new_database, topic):
    sql.send(topic.name, "a")
    db.wait_for_delivery()
    relay = db.relay_pid()
    db.drop(force=False)
    observer = new_database().connect()
    assert observer.rows("SELECT pid FROM pg_stat_activity WHERE pid = %s", relay) == []
    wait_until(lambda: not topic.stats()["publishers"], "the producer to leave")


@pytest.mark.private_cluster
def test_relays_return_unprompted_after_a_restart(cluster, db, new_database, source):
    plain = new_database()
    cluster.restart()
    db.relay_pid()

    observer = plain.connect()
    query = "SELECT backend_type FROM pg_stat_activity WHERE backend_type ~ 'pg_pulsar' ORDER BY 1"
    wait_until(lambda: observer.column(query) == [LAUNCHER, RELAY], "one relay, and no more")
    source.topic.publish(["a"])
    assert source.remaining(db.connect()) == ["a"]


@pytest.mark.private_cluster(shared_preload_libraries="")
def test_calls_say_when_the_library_is_not_preloaded(sql):
    for call in "txn_send('t', 'a')", "create_subscription('s', 't')", "txn_begin()":
        with expect.raises(expect.NOT_IN_PREREQUISITE_STATE) as caught:
            sql.execute(f"SELECT pulsar.{call}")
        assert "shared_preload_libraries" in str(caught.value)
