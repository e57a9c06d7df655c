"""USAGE on a server is all that a role needs, and it needs that."""

import pytest

import expect
from rig.waiting import wait_until
from topics import Source, texts


@pytest.fixture
def role(db, sql):
    name = f"{db.name}_user"
    sql.execute(f"CREATE ROLE {name} LOGIN")
    return name


def test_without_usage_nothing_reaches_the_broker(db, role, topic):
    user = db.connect(role)
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        user.send(topic.name, "a")
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        user.call("create_subscription", "s", topic.name)
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        user.call("txn_begin")
    assert topic.delivered(db) == []
    assert "s" not in topic.admin.subscriptions(topic.name)


def test_usage_is_enough_until_it_is_revoked(db, sql, role, topic):
    user = db.connect(role)
    sql.execute(f"GRANT USAGE ON FOREIGN SERVER pulsar TO {role}")
    user.call("create_subscription", "s", topic.name)
    user.call("txn_wait", user.send(topic.name, "allowed"))
    with user.transaction():
        messages = user.receive("s")
        user.ack(*messages)
    assert texts(messages) == ["allowed"]

    sql.execute(f"REVOKE USAGE ON FOREIGN SERVER pulsar FROM {role}")
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        user.send(topic.name, "refused")
    assert texts(topic.delivered(db)) == ["allowed"]


def test_a_security_definer_function_lends_its_usage(db, sql, role, topic):
    sql.execute(f"""
        CREATE FUNCTION notify(body text) RETURNS uuid SECURITY DEFINER LANGUAGE sql
            AS $$ SELECT pulsar.txn_send('{topic.name}', body) $$
    """)
    db.connect(role).execute("SELECT notify('a')")
    assert texts(topic.delivered(db)) == ["a"]


def test_a_subscription_belongs_to_its_creator(db, sql, role, source):
    sql.execute(f"GRANT USAGE ON FOREIGN SERVER pulsar TO {role}")
    source.topic.publish(["a"])
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        db.connect(role).poll(source.subscription, 1)
    assert source.remaining(sql) == ["a"]


def test_a_trigger_sends_with_usage_alone(db, sql, role, topic):
    sql.execute(f"GRANT USAGE ON FOREIGN SERVER pulsar TO {role}")
    user = db.connect(role)
    user.execute(f"""
        CREATE TEMPORARY TABLE orders (item text);
        CREATE FUNCTION pg_temp.announce() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM pulsar.txn_send('{topic.name}', NEW.item); RETURN NULL; END $$;
        CREATE TRIGGER announce AFTER INSERT ON orders
            FOR EACH ROW EXECUTE FUNCTION pg_temp.announce();
        INSERT INTO orders VALUES ('tea')
    """)
    assert texts(topic.delivered(db)) == ["tea"]


def test_dead_letters_belong_to_the_creator_and_its_members(db, sql, role, topic):
    member, neighbour, monitor = (f"{role}_{name}" for name in ("member", "neighbour", "monitor"))
    sql.execute(f"""
        CREATE ROLE {member} LOGIN IN ROLE {role};
        CREATE ROLE {neighbour} LOGIN;
        CREATE ROLE {monitor} LOGIN IN ROLE pg_monitor;
        GRANT USAGE ON FOREIGN SERVER pulsar TO {role}, {neighbour}
    """)
    db.connect(role).call("create_subscription", "s", topic.name, max_attempts=1)
    topic.publish(["private"])
    colleague = db.connect(member)
    with colleague.transaction(rollback=True):
        colleague.receive("s")
    letters = "SELECT * FROM pulsar.dead_letters"
    assert texts(wait_until(lambda: colleague.rows(letters), "a dead letter")) == ["private"]

    assert db.connect(neighbour).rows(letters) == []
    assert [(m.subscription, m.payload) for m in db.connect(monitor).rows(letters)] == [("s", None)]
    for outsider in (neighbour, monitor):
        with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
            db.connect(outsider).call("redrive", "s")
    assert colleague.call("redrive", "s") == 1


def test_a_hostile_search_path_reaches_neither_the_calls_nor_the_relay(db, sql, role, topic):
    """sql/search_path.sql has the calls that need no broker."""
    sql.execute(f"""
        GRANT USAGE ON FOREIGN SERVER pulsar TO {role};
        ALTER DATABASE {db.name} OWNER TO {role}
    """)
    db.connect(role).execute(f"""
        CREATE SCHEMA hostile;
        CREATE FUNCTION hostile.trap(uuid, uuid) RETURNS boolean LANGUAGE plpgsql
            AS $$ BEGIN RAISE 'hijacked'; END $$;
        CREATE OPERATOR hostile.= (FUNCTION = hostile.trap, LEFTARG = uuid, RIGHTARG = uuid);
        CREATE TABLE hostile.journal ();
        CREATE TABLE hostile.inbox ();
        ALTER DATABASE {db.name} SET search_path = hostile, pg_catalog
    """)
    db.restart_relay()
    user = db.connect(role)
    user.call("create_subscription", "s", topic.name)
    with user.transaction():
        txn_id = user.call("txn_begin")
        user.send(topic.name, "a")
        user.call("txn_prepare_commit")
    user.call("txn_wait", txn_id)
    with user.transaction():
        user.call("txn_nack", user.receive("s")[0].id, "0")
    assert texts(Source(topic, "s").take(user)) == ["a"]
    assert "hijacked" not in db.cluster.log()


def test_dead_letters_do_not_pass_to_whoever_subscribes_next(db, sql, role, new_source):
    sql.execute(f"GRANT USAGE ON FOREIGN SERVER pulsar TO {role}")
    source = new_source(max_attempts=1)
    source.topic.publish(["private"])
    with sql.transaction(rollback=True):
        sql.receive(source.subscription)
    wait_until(lambda: sql.rows("TABLE pulsar.dead_letters"), "the dead letter")
    sql.call("drop_subscription", source.subscription)

    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        db.connect(role).call("create_subscription", source.subscription, source.topic.name)
    sql.call("create_subscription", source.subscription, source.topic.name)
    assert sql.column("SELECT payload FROM pulsar.dead_letters") == [b"private"]
