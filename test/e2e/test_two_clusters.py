"""Two clusters: geo-replication between them, and a migration from one to the other."""

import uuid
from contextlib import closing, suppress

import pytest

import expect
from linked import COMMIT, TAGGED_SEND
from rig.admin import AdminError
from rig.broker import Broker
from rig.judge import Judge
from rig.namespace import Namespace
from rig.waiting import wait_until
from topics import Source, Topic, numbered, texts

TENANT = "both"
NAMES = ["blue", "green"]


def description(broker):
    return {"serviceUrl": broker.admin.url, "brokerServiceUrl": broker.service_url}


def new_broker(name):
    return Broker({"clusterName": name, "clusterMigrationCheckDurationSeconds": "1"})


@pytest.fixture(scope="module")
def brokers():
    """Each has its own metadata, so both are told everything."""
    with new_broker("blue") as blue, new_broker("green") as green:
        blue.admin.request("PUT", "clusters/green", description(green))
        green.admin.request("PUT", "clusters/blue", description(blue))
        for each in blue, green:
            each.admin.request("PUT", f"tenants/{TENANT}", {"allowedClusters": NAMES})
        yield blue, green


@pytest.fixture
def broker(request, brokers):
    """One that keeps redirecting a migrated topic's clients can hang, so no later test gets it."""
    if request.node.get_closest_marker("private_broker"):
        with new_broker("blue") as private:
            yield private
    else:
        yield brokers[0]


@pytest.fixture
def green(brokers):
    return brokers[1]


@pytest.fixture
def on_green(green):
    """Gives a topic as the other cluster has it."""
    with closing(Judge(green.service_url)) as judge:
        yield lambda name: Topic(name, judge, green.admin)


@pytest.fixture
def replicated(brokers):
    name = f"{TENANT}/{uuid.uuid4().hex}"
    namespaces = [Namespace(each.admin, name) for each in brokers]
    for each in namespaces:
        each.set_policy("replication", NAMES)
    return namespaces[0]


def producers(admin, topic):
    stats = admin.stats(topic)
    remote = [name for name, each in stats["replication"].items() if each.get("inboundConnection")]
    return [each["producerName"] for each in stats["publishers"]] + remote


def let_the_replicator_in(broker, green, witness):
    """It would come by itself, but it waits up to a minute between attempts."""

    def has_come():
        green.admin.unload(witness)
        green.admin.stats(witness)
        try:
            return wait_until(lambda: producers(broker.admin, witness) == ["green"], "it", 5)
        except TimeoutError:
            return False

    wait_until(has_come, "the replicator to take the witness topic")


@pytest.mark.private_cluster
@pytest.mark.both_modes
def test_the_replicator_has_the_witness_topic_at_a_restart(
    broker, green, on_green, cluster, new_database, new_topic, replicated, server_options
):
    topic, witness = new_topic(namespace=replicated), replicated.topic("witness")
    db = new_database()
    db.add_server(broker.service_url, witness_topic=witness, **server_options)
    sql = db.connect()
    sql.call("txn_wait", sql.send(topic.name, "0"))
    wait_until(lambda: witness in green.admin.request("GET", f"persistent/{replicated.name}"), "it")
    cluster.stop()
    let_the_replicator_in(broker, green, witness)
    cluster.start()

    db.connect().send(topic.name, "1")
    assert texts(topic.delivered(db)) == numbered(2)
    assert texts(on_green(topic.name).judge.first(topic.name, 2, linger=0.5)) == numbered(2)
    wait_until(
        lambda: broker.admin.stats(witness)["replication"]["green"]["replicationBacklog"] == 0,
        "the replicator to pass the records",
    )
    assert green.admin.internal_stats(witness)["numberOfEntries"] == 0


@pytest.mark.private_cluster
def test_a_second_database_still_has_to_wait(
    broker, green, cluster, new_database, new_standby, new_topic, replicated
):
    topic, witness = new_topic(namespace=replicated), replicated.topic("witness")
    for each in broker, green:
        with suppress(AdminError):  # The other's replicator may have been quicker.
            each.admin.create_topic(witness)
    let_the_replicator_in(broker, green, witness)
    db = new_database()
    db.add_server(broker.service_url, witness_topic=witness)
    sql = db.connect()
    sql.call("txn_wait", sql.send(topic.name, "0"))

    standby = new_standby()
    standby.catch_up_with(cluster)
    standby.promote()
    assert "another database" in db.within(standby).wait_for_state("waiting").last_error
    sql.call("txn_wait", sql.send(topic.name, "1"))
    assert (db.status().redos, topic.texts()) == (0, numbered(2))


@pytest.mark.both_modes
def test_the_other_cluster_gets_each_message_once(
    link, on_green, new_database, new_topic, replicated, server_options, delivery
):
    """The witness topic is not replicated. A redo leaves an aborted txn, or more barriers."""
    topic, db = new_topic(namespace=replicated), new_database()
    db.add_server(link.service_url, **server_options)
    sql = db.connect()
    sql.call("txn_wait", sql.send(topic.name, "0"))
    link.cut(TAGGED_SEND if delivery == "direct" else COMMIT)
    for number in numbered(3, start=1):
        sql.call("txn_wait", sql.send(topic.name, number))
    assert db.status().redos == 1

    remote = on_green(topic.name)
    assert texts(remote.judge.first(topic.name, 4, linger=0.5)) == numbered(4)
    assert remote.admin.internal_stats(topic.name)["numberOfEntries"] == 4
    assert topic.admin.internal_stats(topic.name)["numberOfEntries"] > 4


@pytest.mark.private_broker
@pytest.mark.both_modes
def test_a_migration_is_reported_and_can_be_followed(
    broker, green, on_green, new_database, namespace, new_topic, server_options
):
    Namespace(green.admin, namespace.name)
    topic, db = new_topic(namespace=namespace), new_database()
    db.add_server(broker.service_url, namespace=namespace.name, **server_options)
    sql = db.connect()
    sql.call("create_subscription", "s", topic.name)
    sql.call("txn_wait", sql.send(topic.name, "0"))
    assert texts(Source(topic, "s").take(sql)) == ["0"]
    db.wait_for_delivery()

    # That names the new cluster, and leaves it to each namespace when to go.
    broker.admin.request("POST", "clusters/blue/migrate?migrated=false", description(green))
    namespace.set_policy("migration", True)

    def is_reported(query):
        error = sql.value(query) or ""
        if error not in seen:
            seen.add(error)
            print(error)
        assert "another database" not in error
        return all(part in error for part in (witness, "has migrated", green.service_url))

    witness, seen = db.witness_topic(), set()
    wait_until(lambda: is_reported("SELECT last_error FROM pulsar.status"), "the status")
    sql.send(topic.name, "1")
    # Only the first producer to ask is told, so this takes more.
    check = "SELECT detail FROM pulsar.check_server() WHERE NOT ok"
    wait_until(lambda: is_reported(check), "the check")

    sql.execute(f"ALTER SERVER pulsar OPTIONS (SET service_url '{green.service_url}')")
    db.wait_for_delivery()
    assert Source(on_green(topic.name), "s").remaining(sql) == ["1"]


@pytest.mark.private_broker
def test_a_migrated_topic_holds_up_no_other(broker, green, db, sql, namespace, new_topic):
    topic, other = new_topic(namespace=namespace), new_topic()
    broker.admin.create_topic(topic.name)
    broker.admin.request("POST", "clusters/blue/migrate?migrated=false", description(green))
    namespace.set_policy("migration", True)
    broker.admin.unload(topic.name)
    refused = sql.send(topic.name, "0")
    sql.call("txn_wait", sql.send(other.name, "0"))
    with expect.raises(expect.TOPIC_TERMINATED) as refusal:
        sql.call("txn_wait", refused)
    assert "has migrated" in str(refusal.value)
