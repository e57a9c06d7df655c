"""A large transaction's parts: in the table at once, or in a file while savepoints may cut them."""

import pytest

import expect
from topics import numbered, texts

SIZE = 300_000
"""Four messages make a part."""


def send(sql, topic, first, count):
    sql.send_all(topic.name, [number.ljust(SIZE) for number in numbered(count, start=first)])


def parts(sql):
    return sql.value("SELECT count(*) FROM pulsar.journal_parts")


def listed(sql):
    query = "SELECT rtrim(pulsar.as_text(payload)) FROM pulsar.txn_messages()"
    return sql.column(query)


def delivered(db, sql, topic):
    words = [text.rstrip() for text in texts(topic.delivered(db))]
    assert parts(sql) == 0
    return words


def test_only_a_subtransaction_needs_a_temporary_file(db, sql, topic):
    sql.execute("SET temp_file_limit = 0")
    with sql.transaction():
        send(sql, topic, 0, 10)
        assert parts(sql) == 2
        with expect.raises("53400"), sql.transaction():
            send(sql, topic, 100, 10)
    assert delivered(db, sql, topic) == numbered(10)


@pytest.mark.parametrize("is_staged", [False, True], ids=["plain", "staged"])
@pytest.mark.parametrize("before", [2, 4, 9])
def test_a_savepoint_cuts_off_only_what_came_after_it(db, sql, topic, before, is_staged):
    with sql.transaction():
        send(sql, topic, 0, before)
        with sql.transaction(rollback=True):
            send(sql, topic, 100, 9)
            if is_staged:
                sql.call("txn_prepare_commit")
        send(sql, topic, before, 5)
        with sql.transaction():
            send(sql, topic, before + 5, 6)
        send(sql, topic, before + 11, 5)
        assert listed(sql) == numbered(before + 16)
        if is_staged:
            sql.call("txn_prepare_commit")
    assert delivered(db, sql, topic) == numbered(before + 16)


@pytest.mark.parametrize("count", [0, 1, 9])
def test_txn_abort_leaves_no_parts(db, sql, topic, count):
    with sql.transaction():
        send(sql, topic, 100, 13)
        sql.call("txn_abort")
        sql.call("txn_begin")
        send(sql, topic, 0, count)
    sql.send(topic.name, str(count))
    assert delivered(db, sql, topic) == numbered(count + 1)


def test_a_rollback_of_txn_abort_brings_them_back(db, sql, topic):
    with sql.transaction():
        send(sql, topic, 0, 9)
        with sql.transaction(rollback=True):
            sql.call("txn_abort")
            sql.call("txn_begin")
            send(sql, topic, 100, 9)
        send(sql, topic, 9, 4)
    assert delivered(db, sql, topic) == numbered(13)
