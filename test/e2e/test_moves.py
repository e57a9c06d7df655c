"""Commits while a topic leaves its broker: the coordinator passes it over, and reports success."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from linked import COMMIT, DATA_SEND, frames
from rig.frames import Kind
from rig.judge import Judge
from rig.link import Link
from rig.secure_broker import ADMIN, APP
from rig.waiting import wait_until
from topics import Topic, numbered, texts

pytest_plugins = ["secure_fixtures"]

ATTEMPTS = 20

# Other topics to close, which keep the namespace on its way for longer.
BALLAST = 24


class Move:
    """A database that sends to one topic; that, or else its witness topic, can be made to move."""

    def __init__(self, broker, judge, link, new_secure_db, role, moving="data"):
        self.broker, self.link, self.n_sent = broker, link, 0
        self._namespace = f"public/{uuid.uuid4().hex}"
        broker.admin.request("PUT", f"namespaces/{self._namespace}", {"bundles": {"numBundles": 1}})
        broker.admin.grant(self._namespace, APP)
        self.moving = f"persistent://{self._namespace}/topic_moving"
        staying = f"persistent://public/default/topic_{uuid.uuid4().hex}"
        data, witness = (self.moving, staying) if moving == "data" else (staying, self.moving)
        self.topic = Topic(data, judge, broker.admin)
        server = {"service_url": link.service_url, "tls_ca_file": None, "witness_topic": witness}
        self.db = new_secure_db(server, token=broker.token(role))
        self.sql = self.db.connect()

    def send(self):
        self.n_sent += 1
        return self.sql.send(self.topic.name, str(self.n_sent - 1))

    def unload_namespace(self):
        self.broker.admin.request("PUT", f"namespaces/{self._namespace}/unload")

    def commit_during(self, unload):
        """Lets the commit go once the topic has closed its producer. Returns the transaction."""
        self.sql.call("txn_wait", self.send())
        before = set(map(id, self.link.frames()))

        def is_new(frame):
            return id(frame) not in before

        def carries_data(frame):
            sends = self.link.frames(lambda f: DATA_SEND(f) and f.topic == self.topic.name)
            return COMMIT(frame) and frame.txn in {send.txn for send in sends}

        commit = self.link.delay(carries_data)
        sent = self.send()
        commit.wait()
        with ThreadPoolExecutor(1) as thread:
            unloading = thread.submit(unload)
            closed = frames(Kind.CLOSE_PRODUCER, self.moving, is_new)
            while not unloading.done() and not self.link.frames(closed):
                time.sleep(0.001)
            commit.release()
        unloading.result()
        self.link.wait_for(lambda frame: frame.request is commit.victim)
        return sent

    def was_passed_over(self):
        return f"endTxn error topic: [{self.moving}]" in self.broker.log()

    def commit_until_passed_over(self):
        ballast = f"persistent://{self._namespace}/ballast"
        self.broker.admin.create_topic(ballast, BALLAST)
        for _ in range(ATTEMPTS):
            with self.topic.judge.subscribe(ballast):
                self.topic.judge.publish(ballast, [b""] * BALLAST)
            sent = self.commit_during(self.unload_namespace)
            if self.was_passed_over():
                return sent
        raise AssertionError("the coordinator never passed the topic over")

    def assert_each_arrives_once(self):
        self.db.wait_for_delivery()
        assert texts(self.topic.delivered(self.db)) == numbered(self.n_sent)


@pytest.fixture
def new_move(secure_broker, new_secure_db):
    url = secure_broker.service_url
    with closing(Judge(url, secure_broker.token(ADMIN))) as judge, Link(url) as link:
        yield lambda *how: Move(secure_broker, judge, link, new_secure_db, *how)


def test_a_superuser_completes_the_commit(new_move):
    move = new_move(ADMIN)
    move.commit_until_passed_over()
    move.assert_each_arrives_once()


def test_a_new_relay_completes_it_too(new_move):
    move = new_move(ADMIN)
    lost = move.link.swallow(frames(Kind.MARK, where=lambda _: move.was_passed_over()))
    move.commit_until_passed_over()
    lost.wait()
    move.db.restart_relay()
    move.assert_each_arrives_once()


def test_any_other_login_keeps_the_transaction_in_doubt(new_move):
    move = new_move(APP)
    sent = move.commit_until_passed_over()
    wait_until(lambda: move.sql.call("txn_status", sent) == "in_doubt", "the doubt")
    assert f'has committed on "{move.moving}"' in move.db.cluster.log()

    # Its witness is there, and must not settle the matter.
    move.db.restart_relay()
    move.db.wait_for_state("running")
    assert move.sql.call("txn_status", sent) == "in_doubt"

    move.sql.call("retry", sent)
    move.assert_each_arrives_once()


def test_any_login_can_tell_when_the_commit_got_through(new_move):
    """A topic that is unloaded alone is not passed over."""
    move = new_move(APP)
    move.commit_during(lambda: move.broker.admin.unload(move.moving))
    move.assert_each_arrives_once()
    assert move.link.frames(frames(Kind.SUBSCRIBE, move.moving))


@pytest.mark.parametrize("role", [ADMIN, APP])
def test_a_witness_that_is_passed_over_repeats_nothing(new_move, role):
    move = new_move(role, "witness")
    move.commit_until_passed_over()
    move.assert_each_arrives_once()
    move.db.restart_relay()
    move.send()
    move.assert_each_arrives_once()
