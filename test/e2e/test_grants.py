"""Grants in place of USAGE, at work on a broker. sql/grants.sql has all that each refuses."""

import pytest

import expect
from rig.database import Database
from rig.judge import Outgoing
from rig.waiting import wait_until
from topics import texts

STORED_GRANTS = "SELECT count(*) FROM pulsar.grant_catalog"
GRANTS = "SELECT * FROM pulsar.grants ORDER BY role, privilege"


@pytest.fixture
def role(db, sql):
    name = f"{db.name}_user"
    sql.execute(f"CREATE ROLE {name} LOGIN; GRANT CREATE ON SCHEMA public TO {name}")
    return name


@pytest.fixture
def user(db, role):
    return db.connect(role)


def denied():
    return expect.raises(expect.INSUFFICIENT_PRIVILEGE)


@pytest.mark.both_modes
def test_a_sender_sends_to_its_topics_until_that_is_revoked(db, sql, role, user, new_topic):
    topic, other = new_topic(partitions=2), new_topic()
    sql.call("grant_send", role, topic.name[:-1] + "*")
    with user.transaction():
        user.call("txn_begin")
        user.send(topic.name, "dropped")
        user.call("txn_abort")
        txn_id = user.call("txn_begin")
        user.send(topic.name, "sent")
        with denied(), user.transaction():
            user.send(other.name, "refused")
        user.call("txn_commit")
    assert (user.call("txn_status", txn_id), user.warnings) == ("delivered", [])
    assert user.column("SELECT state FROM pulsar.status") == ["running"]

    sql.call("revoke_send", role, topic.name[:-1] + "*")
    with denied():
        user.send(topic.name, "refused")
    assert (texts(topic.delivered(db)), other.delivered(db)) == (["sent"], [])


def test_a_sender_stages(db, sql, role, user, topic):
    sql.call("grant_send", role, topic.name)
    for text, rollback in ("undone", True), ("kept", False):
        with user.transaction(rollback=rollback):
            user.send(topic.name, text)
            user.call("txn_prepare_commit")
    assert texts(topic.delivered(db)) == ["kept"]


def test_only_usage_can_delete_another_services_subscription(sql, role, user, topic):
    def delete():
        user.call("create_subscription", "mine", topic.name, broker_name="theirs")
        user.call("drop_subscription", "mine", unsubscribe=True)

    topic.admin.subscribe(topic.name, "theirs")
    sql.call("grant_send", role, topic.name)
    sql.call("grant_read", role, topic.name)
    with denied():
        delete()
    assert "theirs" in topic.admin.subscriptions(topic.name)

    sql.execute(f"GRANT USAGE ON FOREIGN SERVER pulsar TO {role}")
    delete()
    wait_until(lambda: "theirs" not in topic.admin.subscriptions(topic.name), "its deletion")


@pytest.mark.both_modes
def test_a_receiver_receives_decodes_and_acknowledges(sql, role, user, new_source):
    source, other = new_source(max_attempts=1), new_source()
    sql.call("grant_receive", role, source.subscription)
    sql.call("set_schema", source.topic.name, "int64")
    sql.execute("SELECT pulsar.txn_send(%s, '7'::jsonb)", source.topic.name)
    with denied():
        user.poll(other.subscription, 1)

    decoded = "SELECT id, pulsar.decode(m) AS value FROM pulsar.txn_receive(%s, wait => '1s') m"
    with user.transaction():
        (message,) = wait_until(lambda: user.rows(decoded, source.subscription), "the message")
        assert message.value == 7
        user.call("txn_nack", message.id, reason="no good")
    letters = "SELECT attempts, payload, error FROM pulsar.dead_letters"
    assert wait_until(lambda: user.rows(letters), "the dead letter") == [(1, None, None)]

    sql.call("seek", source.subscription, "2000-01-01")
    with user.transaction():
        user.ack(*user.receive(source.subscription))
        user.call("txn_commit")
    source.wait_until_empty()


@pytest.mark.both_modes
def test_a_receivers_consumer_runs_while_it_has_its_rights(db, sql, role, user, source, topic):
    def wait_for_error(session, text):
        query = "SELECT last_error FROM pulsar.subscriptions"
        wait_until(lambda: text in (session.value(query) or ""), text)

    sql.call("grant_receive", role, source.subscription)
    user.execute(f"""
        CREATE FUNCTION forward(m pulsar.message) RETURNS uuid
        RETURN pulsar.txn_send('{topic.name}', (m).payload)""")
    user.call("create_consumer", source.subscription, "forward")
    source.topic.publish([Outgoing(b"a", "key")])
    wait_for_error(user, "permission denied for topic")
    sql.call("grant_send", role, topic.name)
    assert texts(topic.judge.first(topic.name)) == ["a"]

    sql.call("revoke_receive", role, source.subscription)
    source.topic.publish([Outgoing(b"b", "key")])
    wait_for_error(sql, "may not receive")
    running = "SELECT workers_running FROM pulsar.subscriptions"
    wait_until(lambda: sql.value(running) == 0, "the worker to stop")
    assert texts(topic.delivered(db)) == ["a"]
    sql.call("grant_receive", role, source.subscription)
    assert texts(topic.judge.first(topic.name, 2)) == ["a", "b"]


@pytest.mark.both_modes
def test_a_table_is_mirrored_by_roles_with_grants_alone(db, sql, role, new_mirror):
    mirror = new_mirror()
    sql.call("grant_send", role, mirror.topic.name)
    mirror.copy.call("grant_receive", role, mirror.subscription)
    mirror.on_both(f"CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t OWNER TO {role}")
    mirror.on_both(f"SET ROLE {role}")
    mirror.source.execute("INSERT INTO t VALUES (1), (2)")
    mirror.sink()
    mirror.publish(format="avro")
    mirror.wait_until_equal()
    sql.execute("UPDATE t SET id = 3 WHERE id = 2")
    mirror.wait_until_equal()
    assert mirror.copy.column("TABLE t ORDER BY 1") == [1, 3]
    events = mirror.topic.delivered(db)
    assert [event.key for event in events] == ["1", "2", "2", "3"]


@pytest.mark.both_modes
def test_grants_hold_under_a_correlation_id(db, sql, role, user, source, topic):
    sql.call("grant_read", role, topic.name)
    with denied():
        user.send(topic.name, "refused", correlation_id="t1")
    assert sql.rows("TABLE pulsar.correlations") == []

    sql.call("grant_send", role, topic.name)
    sql.call("grant_receive", role, source.subscription)
    source.topic.publish(["a"])
    user.call("txn_begin", "t1")
    receive = "SELECT * FROM pulsar.txn_receive(%s, wait => '1s', correlation_id => 't1')"
    (message,) = wait_until(lambda: user.rows(receive, source.subscription), "the message")
    user.send(topic.name, message.payload, correlation_id="t1")
    user.call("txn_ack", message.id, "t1")
    with denied():
        user.send(source.topic.name, "refused", correlation_id="t1")
    sql.call("revoke_send", role, topic.name)
    with denied():
        user.send(topic.name, "refused", correlation_id="t1")
    user.call("txn_commit", "t1")
    assert texts(topic.delivered(db)) == ["a"]
    source.wait_until_empty()


@pytest.mark.both_modes
def test_grants_are_restored_by_the_names_of_their_roles(db, sql, role, source, new_cluster):
    topic, everyones = source.topic, f"{source.topic.name}_log"
    sql.call("grant_send", role, topic.name)
    sql.call("grant_receive", role, source.subscription)
    sql.call("grant_send", "public", everyones)
    expected = sql.rows(GRANTS)
    for missing in f"{role}_1", f"{role}_2":
        sql.execute(f"CREATE ROLE {missing}")
        sql.call("grant_send", missing, topic.name)
        sql.call("grant_receive", missing, source.subscription)
    dump = db.dump()
    db.drop()

    other = new_cluster()
    other.start()
    copy = Database(other, "restored")
    admin = copy.connect()
    admin.execute(f"CREATE ROLE stranger LOGIN; CREATE ROLE {role} LOGIN")
    early, late = dump.split("COPY pulsar.grant_catalog")
    copy.restore(early)
    user, stranger = copy.connect(role), copy.connect("stranger")
    with denied():
        user.send(topic.name, "too early")
    copy.restore("COPY pulsar.grant_catalog" + late.split("\\unrestrict")[0])
    user.send(topic.name, "sent")
    assert admin.rows(GRANTS) == expected

    admin.call("take_over")
    stranger.send(everyones, "allowed")
    with denied():
        stranger.send(topic.name, "refused")
    with denied():
        stranger.poll(source.subscription, 1)
    assert texts(source.take(user)) == texts(topic.delivered(copy)) == ["sent"]
    copy.disconnect()


@pytest.mark.private_cluster({"pulsar.history_retention": "1s"})
def test_the_relay_deletes_the_grants_of_a_role_dropped_elsewhere(sql, new_database):
    sql.execute("CREATE ROLE dropped; CREATE ROLE kept")
    for role in "dropped", "kept", "public":
        sql.call("grant_send", role, "t")
    new_database().connect().execute("DROP ROLE dropped")
    assert [grant.role for grant in sql.rows(GRANTS)] == ["kept", "public"]
    wait_until(lambda: sql.value(STORED_GRANTS) == 2, "the grant to be pruned")
    assert [grant.role for grant in sql.rows(GRANTS)] == ["kept", "public"]


@pytest.mark.private_cluster({"max_worker_processes": "0"})
def test_without_a_relay_no_grant_passes_to_a_role_with_the_same_oid(db, sql, new_database):
    oid_of = "SELECT %s::regrole::oid"
    sql.execute("CREATE ROLE dropped")
    oid = sql.value(oid_of, "dropped")
    sql.call("grant_send", "dropped", "t")
    new_database().connect().execute("DROP ROLE dropped")
    sql.execute("VACUUM FULL pg_authid")  # A dead row would keep its OID from being used.
    db.cluster.stop()
    db.cluster.run_as_owner("pg_resetwal", f"--next-oid={oid}", db.cluster.data)
    db.cluster.start()

    sql = db.connect()
    assert sql.value(STORED_GRANTS) == 1
    sql.execute("CREATE ROLE heir LOGIN")
    assert sql.value(oid_of, "heir") == oid
    with denied():
        db.connect("heir").send("t", "refused")


@pytest.mark.private_cluster
def test_a_standby_follows_grants(db, sql, role, new_standby):
    sql.call("set_schema", "t", "string")
    standby = new_standby()
    user = db.within(standby).connect(role)
    for function, n_visible in ("grant_read", 1), ("revoke_read", 0):
        sql.call(function, role, "t")
        standby.catch_up_with(db.cluster)
        assert len(user.rows("TABLE pulsar.schemas")) == n_visible


@pytest.mark.both_modes
def test_reading_and_inserting_each_take_their_own_grant(db, sql, role, user, new_topic):
    topic, other = new_topic(partitions=2), new_topic()
    sql.execute(f"""
        CREATE FOREIGN TABLE t (n integer, partition integer OPTIONS (meta 'partition'))
            SERVER pulsar OPTIONS (topic '{topic.name}');
        GRANT SELECT, INSERT ON t TO {role}""")
    read = "SELECT count(*) FROM pulsar.read_topic(%s)"
    sql.call("grant_send", role, topic.name)
    user.execute("""SET pulsar.properties = '{"by": "user"}'; INSERT INTO t (n) VALUES (7)""")
    db.wait_for_delivery()
    (message,) = sql.rows("SELECT * FROM pulsar.read_topic(%s)", topic.name)
    assert message.properties["by"] == "user"
    with denied():
        user.rows("TABLE t")
    with denied():
        user.value(read, topic.name)

    sql.call("revoke_send", role, topic.name)
    sql.call("grant_read", role, topic.name)
    assert user.rows("TABLE t") == [(7, message.partition)]
    assert user.value(read, topic.name) == 1
    with denied():
        user.value(read, other.name)
    with denied():
        user.execute("INSERT INTO t (n) VALUES (8)")
    with denied():
        user.call("subscribe", "s", topic.name)

    sql.call("revoke_read", role, topic.name)
    with denied():
        user.rows("TABLE t")


def test_a_receiver_of_patterns_decodes_their_topics_and_skips_nothing(
    db, sql, role, user, new_topic
):
    first, second = new_topic(), new_topic()
    sql.call("set_schema", second.name, "string")
    sql.send(second.name, "typed")
    db.wait_for_delivery()
    sql.call("subscribe", "s", pattern=f"{first.name}*, {second.name}*")
    sql.call("grant_receive", role, "s")
    with user.transaction():
        query = "SELECT m.id, pulsar.decode(m) FROM pulsar.txn_receive('s', wait => '30s') m"
        ((message_id, value),) = user.rows(query)
    assert value == "typed"
    with denied():
        user.call("skip", "s", message_id)
    with denied():
        user.call("drop_dead_letters", "s")
    with denied():
        user.rows("SELECT FROM pulsar.read_topic(%s)", second.name)


def test_a_grant_lapses_when_its_subscription_goes_to_a_role_without_usage(
    db, sql, role, user, topic
):
    owner, heir = f"{db.name}_owner", f"{db.name}_heir"
    sql.execute(f"CREATE ROLE {owner} LOGIN; CREATE ROLE {heir}")
    sql.execute(f"GRANT USAGE ON FOREIGN SERVER pulsar TO {owner}")
    as_owner = db.connect(owner)
    as_owner.call("create_subscription", "s", topic.name)
    as_owner.call("grant_receive", role, "s")
    user.call("txn_begin")
    sql.call("alter_subscription", "s", heir)
    with denied():
        user.call("txn_begin")
