"""Ways in which a real broker loses, repeats or blocks messages for a careless client.

The link forces each race. Where it cannot, the test holds the relay to the order of frames that
rules the race out.
"""

from contextlib import closing

import pulsar
import pytest

import expect
from linked import (
    ABORT,
    COMMIT,
    DATA,
    DATA_SEND,
    ENDLESS,
    INTENT_SEND,
    PLAIN_ACK,
    TXN_ACK,
    WITNESS,
    WITNESS_SEND,
    answers,
    broker_timeout,
    commit_of_data,
    frames,
    start_relay,
    wait_for_state,
)
from rig.admin import full_name
from rig.frames import Kind
from rig.judge import Outgoing
from rig.waiting import PATIENCE, wait_until
from topics import texts


@pytest.fixture
def timeout():
    return ENDLESS


@pytest.fixture
def db(new_database, link, timeout, server_options):
    database = new_database()
    with broker_timeout(database, timeout):
        start_relay(database, link, **server_options)
        yield database


def assert_in_order(link, *steps):
    places = [link.frames().index(frame) for frame in steps]
    assert places == sorted(places), steps


def answer_to(link, request):
    return link.wait_for(lambda frame: frame.request is request)


def of_txn(txn, match):
    return lambda frame: frame.txn == txn and match(frame)


def witness_topic(link):
    return link.frames(WITNESS_SEND)[0].topic


def test_1_recovery_reads_up_to_a_sentinel_that_it_has_committed(link, db, sql, topic):
    """A plain one could overtake a witness, which would then go unread."""
    lost = link.cut(commit_of_data(link))
    sql.send(topic.name, "once")
    assert texts(topic.delivered(db)) == ["once"]

    victim = lost.wait()
    recovery = link.frames()[link.frames().index(victim) :]
    redo = next(filter(DATA_SEND, recovery))
    sentinel = next(filter(WITNESS_SEND, recovery))
    assert sentinel.txn != redo.txn
    (commit,) = link.frames(of_txn(sentinel.txn, COMMIT))
    (read,) = link.frames(frames(Kind.MESSAGE, WITNESS, lambda f: f.payload == sentinel.payload))
    assert_in_order(link, answer_to(link, sentinel), commit, answer_to(link, commit), redo)
    assert_in_order(link, commit, read, redo)


@pytest.mark.parametrize("timeout", ["1s"])
def test_2_nothing_is_sent_to_a_partition_until_it_is_registered(link, db, sql, topic):
    """No ending would reach the partition, and its readers would wait for good."""
    name = full_name(topic.name)
    lost = link.swallow(
        frames(Kind.ADD_PARTITION_TO_TXN, where=lambda f: name in f.texts("partitions"))
    )
    sql.send(topic.name, "once")
    txn = lost.wait().txn
    db.wait_for_delivery()
    assert link.frames(of_txn(txn, frames(Kind.SEND))) == []
    assert texts(topic.judge.read(topic.name)) == ["once"]


@pytest.mark.parametrize("successor", ["the_same_relay", "a_new_relay"])
def test_3_no_transaction_ends_while_a_send_could_still_arrive(link, db, sql, topic, successor):
    """After a commit it would undo the others; after an abort it could become visible."""
    # Otherwise the witness topic's exclusive producer would share the connection, and guard it.
    link.set_apart(full_name(topic.name))
    late = link.delay(frames(Kind.SEND, DATA, lambda frame: frame.payload.endswith(b"late")))
    with sql.transaction():
        sql.send(topic.name, "early", key="a")
        sql.send(topic.name, "late", key="b")
    send = late.wait()
    ending = of_txn(send.txn, frames(Kind.END_TXN))
    intent = link.frames(INTENT_SEND)[-1]

    if successor == "a_new_relay":
        db.restart_relay()
    else:
        link.cut_connection(intent.connection)
    # Asked for a producer's name again, the broker pings its holder, and drops one that is silent.
    probed = frames(Kind.PING, where=lambda f: f.connection == send.connection and not f.to_broker)
    link.wait_for(lambda frame: probed(frame) or ending(frame))
    assert link.frames(ending) == [] or send.connection not in link.open_connections()

    late.release()
    assert texts(topic.delivered(db)) == ["early", "late"]
    assert link.frames(ending) == link.frames(of_txn(send.txn, ABORT)) != []
    assert link.frames(of_txn(send.txn, WITNESS_SEND)) == []


def test_4_a_topic_that_refuses_is_never_registered(broker, link, db, sql, new_topic):
    """The coordinator would accept it, and then never finish the transaction."""
    terminated, other = new_topic(), new_topic()
    terminated.publish(["last"])
    broker.admin.terminate(terminated.name)
    with expect.raises(expect.INVALID_PARAMETER_VALUE):
        sql.send(f"non-persistent://public/default/{other.name}", "refused")
    txn_id = sql.send(terminated.name, "refused")
    with expect.raises("PS115"):
        sql.call("txn_wait", txn_id, timeout=f"{PATIENCE}s")
    sql.call("txn_wait", sql.send(other.name, "flows"), timeout=f"{PATIENCE}s")

    registrations = link.frames(frames(Kind.ADD_PARTITION_TO_TXN))
    registered = {name for frame in registrations for name in frame.texts("partitions")}
    assert registered == {witness_topic(link), full_name(other.name)}


@pytest.mark.private_broker  # Its coordinator is left with a transaction that never ends.
@pytest.mark.parametrize("timeout", ["2s"])
def test_4_the_witness_decides_a_commit_that_is_never_answered(broker, link, db, sql, new_topic):
    doomed, other = new_topic(), new_topic()
    sql.send(doomed.name, "before")
    db.wait_for_delivery()

    # The link waits for this, and so it happens between the receipts and END_TXN.
    def terminate_first(commit):
        broker.admin.terminate(doomed.name)
        return commit.raw

    raced = link.corrupt(commit_of_data(link), terminate_first)
    with sql.transaction():
        sql.send(doomed.name, "stranded")
        txn_id = sql.send(other.name, "once")
    commit = raced.wait()
    assert texts(other.delivered(db)) == ["once"]
    assert sql.call("txn_status", txn_id) == "delivered"
    assert link.frames(lambda frame: frame.request is commit) == []
    stuck = "SELECT 1 FROM pulsar.status WHERE last_error LIKE '%cannot finish%'"
    wait_until(lambda: sql.rows(stuck), "the status to show the unfinished commit")
    link.wait_for(lambda frame: COMMIT(frame) and frame.txn == commit.txn and frame is not commit)


def test_5_a_fenced_relay_does_not_fence_back(link, db, sql, topic, judge):
    """It would always win, and two relays would then take turns at delivering."""
    rival = judge.client.create_producer(
        witness_topic(link), access_mode=pulsar.ProducerAccessMode.ExclusiveWithFencing
    )
    with closing(rival):
        sql.send(topic.name, "once")
        assert wait_for_state(db, "waiting").backlog_count == 1
        assert judge.read(topic.name) == []
    assert texts(topic.delivered(db)) == ["once"]


@pytest.mark.parametrize("winner", ["commit", "abort"])
def test_5_a_replaced_relay_can_still_commit(link, db, sql, topic, winner):
    """Holding the witness topic does not stop its END_TXN, which races the successor's abort."""
    link.set_apart(witness_topic(link))
    link.set_apart(full_name(topic.name))
    db.restart_relay()
    sql.send(topic.name, "before")
    db.wait_for_delivery()

    commit, abort = link.delay(commit_of_data(link)), link.delay(ABORT)
    sql.send(topic.name, "once")
    old_connection = commit.wait().connection
    db.restart_relay()
    assert abort.wait().txn == commit.wait().txn

    if winner == "commit":
        commit.release()
        assert texts(topic.judge.first(topic.name, 2)) == ["before", "once"]
        assert answer_to(link, abort.release()).number("error") is not None
    else:
        assert answer_to(link, abort.release()).number("error") is None
        commit.release()
        wait_until(lambda: old_connection not in link.open_connections(), "the commit to arrive")
    assert texts(topic.delivered(db)) == ["before", "once"]


@pytest.mark.transactional_acks
def test_6_the_innocent_ids_of_a_rejected_ack_are_acknowledged(
    broker, link, db, sql, source, topic
):
    """The broker would neither take them as acknowledged nor deliver them again."""
    source.topic.publish(["culprit", "innocent"])
    with sql.transaction():
        sql.ack(*sql.receive(source.subscription, 2))
        sql.send(topic.name, "result")
        broker.admin.skip(source.topic.name, source.subscription, 1)
    rejection = link.wait_for(answers(TXN_ACK))
    assert rejection.number("error") is not None

    assert texts(topic.delivered(db)) == ["result"]
    assert link.frames(PLAIN_ACK)
    source.wait_until_empty()
    assert source.remaining(sql) == []


@pytest.mark.transactional_acks
def test_7_a_key_keeps_its_order_when_a_pending_ack_is_aborted(link, db, sql, source, topic):
    """The broker then delivers the first message again, after the later ones."""

    def apply():
        with sql.transaction():
            (message,) = sql.receive(source.subscription)
            sql.send(topic.name, message.payload)
            sql.ack(message)
        return message.payload.decode()

    source.topic.publish([Outgoing(payload, "key") for payload in (b"1", b"2", b"3")])
    commit = link.swallow(commit_of_data(link))
    assert apply() == "1"
    assert commit.wait().txn == link.wait_for(TXN_ACK).txn
    db.restart_relay()
    assert link.wait_for(ABORT).txn == commit.victim.txn

    first = frames(Kind.MESSAGE, source.topic.name, lambda frame: frame.payload == b"1")
    wait_until(lambda: len(link.frames(first)) > 1, "the broker to deliver it again")
    assert [apply(), apply()] == ["2", "3"]
    assert texts(topic.delivered(db)) == ["1", "2", "3"]
    assert source.remaining(sql) == []


def test_7_a_key_keeps_its_order_when_an_acknowledgement_is_rolled_back(link, db, sql, source):
    """The broker never hears of it, so there is no pending ack for later messages to overtake."""
    rival = db.connect()
    source.topic.publish([Outgoing(b"a1", "a")])
    with rival.transaction():
        with sql.transaction(rollback=True):
            sql.ack(*sql.receive(source.subscription))
            link.cut_all()
            source.topic.publish([Outgoing(b"a2", "a"), Outgoing(b"b1", "b")])
            assert texts(rival.receive(source.subscription)) == ["b1"]
        again = rival.receive(source.subscription, 2)
        assert [(m.payload, m.attempt) for m in again] == [(b"a1", 2), (b"a2", 1)]
    assert link.frames(frames(Kind.ACK, DATA)) == []
