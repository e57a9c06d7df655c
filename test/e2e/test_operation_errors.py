"""An operation's own error reaches whoever asks, and nobody who does not."""

import pytest

import expect
from rig.admin import full_name
from topics import texts


@pytest.fixture
def refusing(broker, namespace, new_topic):
    """Topics by the SQLSTATE of their refusal of a 2 kB message."""
    namespace.forbid_topic_creation()
    missing, terminated, limited = (new_topic(namespace=namespace) for _ in range(3))
    for topic in terminated, limited:
        broker.admin.create_topic(topic.name)
    broker.admin.terminate(terminated.name)
    namespace.limit_message_size(limited.name, 1000)
    return {
        expect.TOPIC_NOT_FOUND: missing,
        expect.TOPIC_TERMINATED: terminated,
        expect.BROKER_NOT_ALLOWED: limited,
    }


def test_a_caller_skips_what_fails_and_commits_the_rest(db, sql, topic, refusing):
    words = {
        expect.TOPIC_NOT_FOUND: "not found",
        expect.TOPIC_TERMINATED: "terminated",
        expect.BROKER_NOT_ALLOWED: "maximum message size",
    }
    with sql.transaction():
        sql.send(topic.name, "before")
        for sqlstate, refuser in refusing.items():
            with expect.raises(sqlstate) as caught, sql.transaction():
                sql.send(refuser.name, "x" * 2000)
                sql.call("txn_prepare_commit")
            assert words[sqlstate] in caught.value.diag.message_primary.lower()
            assert full_name(refuser.name) in caught.value.diag.message_detail
        sql.send(topic.name, "after")
        sql.call("txn_prepare_commit")
    assert texts(topic.delivered(db)) == ["before", "after"]


def test_a_caller_retries_the_one_operation(broker, db, sql, topic, refusing):
    missing = refusing[expect.TOPIC_NOT_FOUND]
    with sql.transaction():
        sql.send(topic.name, "the rest")
        sql.send(missing.name, "retried")
        with expect.raises(expect.TOPIC_NOT_FOUND), sql.transaction():
            sql.call("txn_prepare_commit")
        broker.admin.create_topic(missing.name)
        sql.call("txn_prepare_commit")
    assert texts(topic.delivered(db)) == ["the rest"]
    assert texts(missing.delivered(db)) == ["retried"]


@pytest.mark.parametrize("step", [1, -1])
def test_the_first_failure_is_the_one_raised(sql, refusing, step):
    sqlstates = [expect.TOPIC_NOT_FOUND, expect.TOPIC_TERMINATED][::step]
    with expect.raises(sqlstates[0]), sql.transaction():
        for sqlstate in sqlstates:
            sql.send(refusing[sqlstate].name, "m")
        sql.call("txn_prepare_commit")


def test_only_a_message_is_refused_for_its_size_and_not_a_batch(db, sql, refusing):
    limited = refusing[expect.BROKER_NOT_ALLOWED]
    payloads = [letter * 600 for letter in "abc"]
    with sql.transaction():
        sql.send_all(limited.name, payloads)
        sql.call("txn_prepare_commit")
    assert texts(limited.delivered(db)) == payloads


def test_a_commit_does_not_check_a_failed_operation(broker, db, sql, refusing):
    missing = refusing[expect.TOPIC_NOT_FOUND]
    with sql.transaction():
        sql.execute("CREATE TABLE kept AS SELECT 1")
        txn_id = sql.send(missing.name, "committed")
        with expect.raises(expect.TOPIC_NOT_FOUND), sql.transaction():
            sql.call("txn_prepare_commit")
        assert sql.call("txn_commit") == txn_id
    assert sql.warnings == [expect.TOPIC_NOT_FOUND]
    assert (sql.value("TABLE kept"), sql.call("txn_status", txn_id)) == (1, "blocked")

    with expect.raises(expect.TOPIC_NOT_FOUND) as caught, sql.transaction():
        sql.send(missing.name, "behind it")
        sql.call("txn_prepare_commit")
    assert str(txn_id) in caught.value.diag.message_detail

    broker.admin.create_topic(missing.name)
    sql.call("retry", txn_id)
    assert texts(missing.delivered(db)) == ["committed"]
