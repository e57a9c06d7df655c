"""Commits while a topic leaves its broker: the coordinator skips it, and reports success."""

import threading
import uuid
from contextlib import closing, suppress
from functools import partial

import pytest

from linked import ABORT, COMMIT, answers, commit_of_data, ending_of_sends, frames, in_txn
from rig.admin import AdminError
from rig.broker import TUNED_THREADS
from rig.frames import Kind
from rig.judge import Judge
from rig.link import Link
from rig.secure_broker import ADMIN, APP, SecureBroker
from rig.waiting import PATIENCE, wait_until
from topics import Source, Topic, numbered, texts

pytest_plugins = ["secure_fixtures"]

# Each tries until it wins a race. test_repairs.py forces the same faults without one.
pytestmark = pytest.mark.long

# Seconds from asking for the unload until the ending goes, at the latest; one for each attempt. The
# coordinator has to reach the topic within some hundredths of a second, which vary with the load.
DELAYS = [0.01, 1, 0.02, 0.04, 0.005, 0.015, 0.08, 0.03] * 12

# Other topics to close, which keep the namespace on its way for longer.
BALLAST = 40


class Move:
    """A database that sends to one topic. That, its witness topic or a source can be moved."""

    def __init__(self, broker, judge, link, new_secure_db, role, moving="data"):
        self.broker, self.link, self.n_sent = broker, link, 0
        self._delay = PATIENCE
        self._namespace = f"public/{uuid.uuid4().hex}"
        broker.admin.request("PUT", f"namespaces/{self._namespace}", {"bundles": {"numBundles": 1}})
        broker.admin.grant(self._namespace, APP)
        self.moving = f"persistent://{self._namespace}/topic_moving"
        data, witness = (
            self.moving
            if moving == use
            else f"persistent://public/default/topic_{uuid.uuid4().hex}"
            for use in ("data", "witness")
        )
        self.topic = Topic(data, judge, broker.admin)
        server = {"service_url": link.service_url, "tls_ca_file": None, "witness_topic": witness}
        self.db = new_secure_db(server, token=broker.token(role))
        self.sql = self.db.connect()

    def send(self):
        self.n_sent += 1
        return self.sql.send(self.topic.name, str(self.n_sent - 1))

    def deliver(self):
        """A topic that has moved can take longer to load than txn_wait waits."""
        self.send()
        self.db.wait_for_delivery()

    def unload_namespace(self):
        self.broker.admin.request("PUT", f"namespaces/{self._namespace}/unload")

    def _release_during(self, ending, unload, farewell=Kind.CLOSE_PRODUCER):
        """Lets the delayed frame go once the topic has closed its producer, or its consumer."""
        ending.wait()
        in_time = frames(farewell, self.moving, lambda _: not ending.released.is_set())
        self.link.on(in_time, ending.release)
        timer = threading.Timer(self._delay, ending.release)
        timer.start()
        unload()
        timer.cancel()
        ending.release()
        wait_until(
            lambda: (
                self.link.frames(lambda frame: frame.request is ending.victim)
                or ending.victim.connection not in self.link.open_connections()
            ),
            "the answer, or the relay to give up on it",
        )

    def _delay_next(self, ending):
        """Of a transaction that has sent to the topic."""
        self.deliver()
        return self.link.delay(ending_of_sends(self.link, ending, self.topic.name))

    def commit_during(self, unload):
        commit = self._delay_next(COMMIT)
        sent = self.send()
        self._release_during(commit, unload)
        return sent

    def commit_unanswered_during(self, unload):
        """As when the broker shuts down, which also takes the coordinator's answer."""
        commit = self._delay_next(COMMIT)
        self.link.cut(answers(lambda request: request is commit.victim))
        sent = self.send()
        self._release_during(commit, unload)
        self.await_outcome(sent)
        return sent

    def await_outcome(self, sent):
        wait_until(lambda: self.sql.call("txn_status", sent) != "pending", "the outcome")
        return self.sql.call("txn_status", sent)

    def commit_first_of_two_stages_during(self, unload):
        commit = self._delay_next(COMMIT)
        with closing(self.db.connect()) as second:
            with self.sql.transaction():
                sent = self.send()
                self.sql.call("txn_prepare_commit")
                second.execute("BEGIN")
                second.send(self.topic.name, "never committed")
                second.call("txn_prepare_commit")
            self._release_during(commit, unload)
        self.await_outcome(sent)
        return sent

    def roll_back_during(self, unload):
        abort = self._delay_next(ABORT)
        with self.sql.transaction(rollback=True):
            self.sql.send(self.topic.name, "rolled back")
            self.sql.call("txn_prepare_commit")
        self._release_during(abort, unload)

    def acknowledge_during(self, unload, source, ending):
        """Takes a message from `source`, the moving topic, and sends to another."""
        self.topic.judge.publish(self.moving, [b"in"])
        self.deliver()
        with self.sql.transaction(rollback=ending is ABORT):
            (message,) = self.sql.receive(source.subscription)
            self.sql.ack(message)
            self.sql.send(self.topic.name, "out")
            self.sql.call("txn_prepare_commit")
            txn = self.link.frames(frames(Kind.ACK, self.moving, in_txn))[-1].txn
            delayed = self.link.delay(lambda frame: ending(frame) and frame.txn == txn)
        self._release_during(delayed, unload, Kind.CLOSE_CONSUMER)
        if ending is ABORT:
            assert [again.id for again in source.take(self.sql)] == [message.id]
        source.wait_until_empty()

    def was_skipped(self):
        return f"endTxn error topic: [{self.moving}]" in self.broker.log()

    def until_skipped(self, end_during):
        ballast = f"persistent://{self._namespace}/ballast"
        self.broker.admin.create_topic(ballast, BALLAST)
        self.broker.admin.subscribe(ballast, "s")
        for delay in DELAYS:
            self._delay = delay
            # Of topics that load at the same time, the broker may hold some up for 30 seconds.
            self.deliver()
            for number in range(BALLAST):
                self.broker.admin.internal_stats(f"{ballast}-partition-{number}")
            sent = end_during(self.unload_namespace)
            if self.was_skipped():
                return sent
        raise AssertionError("the coordinator never skipped the topic")

    def assert_each_arrives_once(self):
        self.db.wait_for_delivery()
        assert texts(self.topic.delivered(self.db)) == numbered(self.n_sent)


@pytest.fixture(scope="module")
def secure_broker():
    """One test here has acknowledgements in Pulsar transactions."""
    with SecureBroker(TUNED_THREADS) as started:
        yield started


@pytest.fixture
def new_move(secure_broker, new_secure_db):
    url = secure_broker.service_url
    with closing(Judge(url, secure_broker.token(ADMIN))) as judge, Link(url) as link:
        yield lambda *how: Move(secure_broker, judge, link, new_secure_db, *how)

        # One left open would keep the broker from clearing up after the next test.
        coordinator = partial(secure_broker.admin.transactions, "coordinatorStats")
        wait_until(lambda: coordinator()["0"]["ongoingTxnSize"] == 0, "every transaction to end")


def test_a_superuser_completes_the_commit(new_move):
    move = new_move(ADMIN)
    move.until_skipped(move.commit_during)
    move.assert_each_arrives_once()


def test_a_new_relay_completes_it_too(new_move):
    move = new_move(ADMIN)
    lost = move.link.swallow(frames(Kind.END_TXN_ON_PARTITION, where=lambda _: move.was_skipped()))
    move.until_skipped(move.commit_during)
    lost.wait()
    move.db.restart_relay()
    move.assert_each_arrives_once()


def test_any_other_login_repairs_it(new_move):
    move = new_move(APP)
    move.until_skipped(move.commit_during)
    move.assert_each_arrives_once()
    assert move.db.status().repairs > 0


def test_so_it_does_with_a_stage_that_another_has_followed(new_move):
    move = new_move(APP)
    move.until_skipped(move.commit_first_of_two_stages_during)
    move.assert_each_arrives_once()


def test_any_login_can_tell_when_the_commit_got_through(new_move):
    """A topic that is unloaded alone is not skipped."""
    move = new_move(APP)
    move.commit_during(lambda: move.broker.admin.unload(move.moving))
    move.assert_each_arrives_once()
    assert move.link.frames(frames(Kind.SUBSCRIBE, move.moving))


@pytest.mark.parametrize("role", [ADMIN, APP])
def test_a_witness_that_is_skipped_repeats_nothing(new_move, role):
    move = new_move(role, "witness")
    move.until_skipped(move.commit_during)
    move.assert_each_arrives_once()
    move.db.restart_relay()
    move.send()
    move.assert_each_arrives_once()


@pytest.mark.parametrize("moving", ["data", "witness"])
@pytest.mark.parametrize("role", [ADMIN, APP])
def test_a_commit_whose_answer_is_lost_too_arrives_once(new_move, role, moving):
    move = new_move(role, moving)
    move.until_skipped(move.commit_unanswered_during)
    move.assert_each_arrives_once()


def test_a_lost_answer_alone_raises_no_doubt(new_move):
    move = new_move(APP)
    move.commit_unanswered_during(lambda: None)
    move.assert_each_arrives_once()


def test_nor_does_a_message_that_is_no_longer_kept(new_move):
    def is_truncated():
        with suppress(AdminError):  # It may be trimming already.
            move.broker.admin.truncate(move.moving)
        return len(move.broker.admin.internal_stats(move.moving)["ledgers"]) == 1

    move = new_move(APP)
    reading = move.link.delay(frames(Kind.SUBSCRIBE, move.moving))
    move.sql.call("txn_wait", move.send())
    move.link.cut(answers(commit_of_data(move.link)))
    sent = move.send()
    reading.wait()
    move.broker.admin.unload(move.moving)
    move.topic.judge.publish(move.moving, [b"in a later ledger"])
    wait_until(is_truncated, "the first ledger to go")
    reading.release()
    assert move.await_outcome(sent) == "delivered"
    assert move.link.frames(frames(Kind.GET_LAST_MESSAGE_ID, move.moving))


def test_a_superuser_completes_an_abort(new_move):
    """Or else the stage would hold up the topic's readers until the next delivery."""
    move = new_move(ADMIN)
    move.until_skipped(move.roll_back_during)
    assert move.topic.texts() == numbered(move.n_sent)


@pytest.mark.parametrize("ending", [COMMIT, ABORT], ids=["commit", "abort"])
def test_a_superuser_frees_acknowledgements_that_are_skipped(new_move, ending):
    """No later transaction comes along to clear them up."""
    move = new_move(ADMIN, "source")
    move.sql.call("create_subscription", "s", move.moving)
    source = Source(Topic(move.moving, move.topic.judge, move.broker.admin), "s")
    move.until_skipped(lambda unload: move.acknowledge_during(unload, source, ending))
