"""USAGE on a server is all that a role needs, and it needs that."""

import pytest

import expect
from topics import texts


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
