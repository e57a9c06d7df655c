"""Beginning and ending retry by themselves, and every wait can be seen and cut short."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import expect
from linked import COORDINATOR, SHORT, answers, broker_timeout, commit_of_data, frames, start_relay
from rig.admin import COORDINATOR_TOPIC
from rig.frames import Frame, Kind
from rig.waiting import PATIENCE, wait_until
from topics import texts

LONG = f"{PATIENCE}s"
METADATA_ERROR = 1
SERVICE_NOT_READY = 6
COORDINATOR_NOT_FOUND = 20

GREETING = frames(Kind.TC_CLIENT_CONNECT_REQUEST)


def refuse(code):
    return lambda link, request: link.corrupt(
        answers(request), lambda frame: frame.with_field("error", code)
    )


FAULTS = {
    "not ready": refuse(SERVICE_NOT_READY),
    "moved": refuse(COORDINATOR_NOT_FOUND),
    "never answers": lambda link, request: link.swallow(request),
    "connection dropped": lambda link, request: link.cut(answers(request)),
}
each_fault = pytest.mark.parametrize("arm", FAULTS.values(), ids=list(FAULTS))


@pytest.fixture
def linked(new_database, link):
    """A session whose relay goes through the link."""
    database = new_database()
    with broker_timeout(database, SHORT):
        start_relay(database, link)
        yield database.connect()


def begin(session):
    with session.transaction():
        session.call("txn_begin", timeout=LONG)
        assert session.call("txn_status") == "open"


def commit(session, topic, payload="m"):
    with session.transaction():
        txn_id = session.send(topic.name, payload)
        session.call("txn_commit", timeout=LONG)
    assert session.warnings == []
    assert session.call("txn_status", txn_id) == "delivered"


@each_fault
def test_beginning_retries(link, linked, arm):
    faults = [arm(link, GREETING) for _ in range(3)]
    begin(linked)
    assert all(fault.victim for fault in faults)


@each_fault
@pytest.mark.parametrize("step", ["NEW_TXN", "END_TXN"])
def test_ending_retries(link, linked, topic, arm, step):
    fault = arm(link, frames(Kind.NEW_TXN) if step == "NEW_TXN" else commit_of_data(link))
    commit(linked, topic)
    assert fault.victim
    assert topic.texts() == ["m"]


@each_fault
def test_staging_retries(link, linked, topic, arm):
    fault = arm(link, frames(Kind.ADD_PARTITION_TO_TXN))
    with linked.transaction():
        linked.send(topic.name, "m")
        linked.call("txn_prepare_commit", timeout=LONG)
        assert fault.victim
        linked.call("txn_commit", timeout=LONG)
    assert topic.texts() == ["m"]


def test_a_topic_that_keeps_moving_is_waited_for(link, linked, topic):
    lookup = frames(Kind.PARTITIONED_METADATA_RESPONSE, topic.name)
    faults = [
        link.corrupt(lookup, lambda frame: frame.refused_as_lookup(SERVICE_NOT_READY))
        for _ in range(1000)
    ]
    txn_id = linked.send(topic.name, "m")
    wait_until(lambda: linked.value("SELECT error FROM pulsar.backlog"), "a reason")
    assert linked.value("SELECT state FROM pulsar.backlog") == "pending"
    for fault in faults:
        fault.match = lambda _: False
    linked.call("txn_wait", txn_id, timeout=LONG)
    assert topic.texts() == ["m"]


def test_a_topic_that_moves_as_it_is_opened_is_waited_for(link, new_database, topic):
    """The relay learns of these moves only by the closing of its producer."""
    db, timeout = new_database(), 2
    opening = frames(Kind.PRODUCER_SUCCESS, topic.name)
    moves = [link.corrupt(opening, Frame.followed_by_closing) for _ in range(1000)]
    with broker_timeout(db, f"{timeout}s"):
        start_relay(db, link)
        session = db.connect()
        txn_id = session.send(topic.name, "m")
        overdue_at = moves[1].wait().seen_at + timeout

        def has_been_retried_since():
            return sum(move.victim.seen_at > overdue_at for move in moves if move.victim) > 1

        wait_until(has_been_retried_since, "attempts past the timeout")
        assert session.value("SELECT state FROM pulsar.backlog") == "pending"
        for move in moves:
            move.match = lambda _: False
        session.call("txn_wait", txn_id, timeout=LONG)
    assert topic.texts() == ["m"]


def test_a_fault_after_many_moves_has_not_recurred(link, linked, topic):
    lookup = frames(Kind.PARTITIONED_METADATA_RESPONSE, topic.name)

    def refuse_lookups(code, count):
        return [link.corrupt(lookup, lambda f: f.refused_as_lookup(code)) for _ in range(count)]

    moves = refuse_lookups(SERVICE_NOT_READY, 1000)
    txn_id = linked.send(topic.name, "m")
    wait_until(lambda: linked.value("SELECT error FROM pulsar.backlog"), "a reason")
    (fault,) = refuse_lookups(METADATA_ERROR, 1)
    for move in moves:
        move.match = lambda _: False
    linked.call("txn_wait", txn_id, timeout=LONG)
    assert fault.victim
    assert topic.texts() == ["m"]


def test_beginning_backs_off_until_its_deadline(link, linked):
    faults = [FAULTS["not ready"](link, GREETING) for _ in range(50)]
    with expect.raises(expect.NEW_TRANSACTION_TIMEOUT), linked.transaction():
        linked.call("txn_begin", timeout="3s")
    assert faults[1].victim
    assert not faults[20].victim


@pytest.mark.private_broker
def test_both_outlast_a_real_move_and_a_restart(broker, link, linked, db, topic):
    begin(linked)
    lookups = len(link.frames(frames(Kind.LOOKUP, COORDINATOR)))
    broker.admin.unload(f"{COORDINATOR_TOPIC}-partition-0")
    commit(linked, topic, "moved")
    begin(linked)
    assert len(link.frames(frames(Kind.LOOKUP, COORDINATOR))) > lookups

    broker.kill()
    beginner, committer = db.connect(), db.connect()
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(begin, beginner), threads.submit(commit, committer, topic, "again")]
        wait_for_wait_event(db, beginner, committer)
        broker.start()
        for call in calls:
            call.result()
    assert topic.texts() == ["moved", "again"]


@pytest.mark.private_broker(transactionCoordinatorEnabled="false")
def test_a_broker_with_transactions_off(broker, db, sql, topic):
    """With a timeout that outlasts the test's, only an error raised at once can pass."""
    sql.execute("SET pulsar.operation_timeout = '1h'")
    with expect.raises(expect.NOT_ALLOWED) as caught, sql.transaction():
        sql.call("txn_begin")
    assert "transactionCoordinatorEnabled" in caught.value.diag.message_hint
    with expect.raises(expect.NOT_ALLOWED):
        sql.call("create_subscription", "s", topic.name)

    with sql.transaction():
        txn_id = sql.send(topic.name, "m")
        with expect.raises(expect.NOT_ALLOWED), sql.transaction():
            sql.call("txn_prepare_commit")
        sql.call("txn_commit")
    assert sql.warnings == [expect.NOT_ALLOWED]
    with expect.raises(expect.NOT_ALLOWED):
        sql.call("txn_wait", txn_id)

    broker.settings["transactionCoordinatorEnabled"] = "true"
    broker.restart()
    assert texts(topic.delivered(db)) == ["m"]


def wait_for_wait_event(db, *sessions):
    query = "SELECT count(*) FROM pg_stat_activity WHERE pid = ANY(%s) AND wait_event_type = %s"
    observer, pids = db.connect(), [session.pid for session in sessions]
    wait_until(lambda: observer.value(query, pids, "Extension") == len(pids), "a wait event")


WAITS = {
    "begin": "SELECT pulsar.txn_begin()",
    "subscribe": "SELECT pulsar.create_subscription('new', 't')",
    "receive": "SELECT pulsar.txn_receive('s', wait => '1h')",
    "prepare": "SELECT pulsar.txn_send('t', 'm'), pulsar.txn_prepare_commit()",
    "wait": "SELECT pulsar.txn_wait(id) FROM pulsar.backlog",
}


@pytest.fixture
def unanswered(new_database, listener):
    """A database whose broker never says a word, and a session that would wait for an hour."""
    database = new_database()
    database.add_server(listener.service_url)
    session = database.connect()
    session.call("create_subscription", "s", "other", wait=False)
    session.send("t", "pending")
    session.execute("SET pulsar.operation_timeout = '1h'")
    return database, session


@pytest.mark.parametrize("statement", WAITS.values(), ids=list(WAITS))
def test_each_wait_shows_and_can_be_cut_short(unanswered, statement):
    database, session = unanswered
    with ThreadPoolExecutor() as threads:
        call = threads.submit(session.execute, statement)
        wait_for_wait_event(database, session)
        session.connection.cancel()
        with expect.raises(expect.QUERY_CANCELED):
            call.result()

    session.execute("SET statement_timeout = '100ms'")
    with expect.raises(expect.QUERY_CANCELED):
        session.execute(statement)


def test_the_wait_at_commit_holds_no_lock_and_ends_in_a_warning(unanswered):
    database, session = unanswered
    statement = "LOCK orders; SELECT pulsar.txn_send('t', 'm'), pulsar.txn_commit()"
    session.execute("CREATE TABLE orders ()")
    with ThreadPoolExecutor() as threads:
        call = threads.submit(session.execute, statement)
        wait_for_wait_event(database, session)
        database.connect().execute("BEGIN; LOCK orders NOWAIT; COMMIT")
        session.connection.cancel()
        call.result()

    session.execute("SET statement_timeout = '1s'")
    session.execute(statement)
    assert session.warnings == [expect.END_TRANSACTION_TIMEOUT] * 2
    assert len(session.backlog()) == 3
