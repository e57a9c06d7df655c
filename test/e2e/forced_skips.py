"""Making a coordinator skip a partition without a race, and the faults that can come with that."""

import uuid
from contextlib import closing, suppress

import pytest

from linked import COMMIT, answers, frames
from rig.admin import AdminError
from rig.frames import Kind
from rig.judge import Judge
from rig.link import Link
from rig.namespace import Namespace
from rig.secure_broker import ADMIN, APP, PRODUCER
from rig.waiting import PATIENCE, wait_until
from topics import Topic


class Sender:
    """A database whose link can make its next commit skip topics, and which can then crash."""

    def __init__(self, broker, judge, link, new_secure_db, role=APP, **options):
        self.broker, self.judge, self.link = broker, judge, link
        name = f"public/{uuid.uuid4().hex}"
        self.namespace = Namespace(broker.admin, name)
        broker.admin.grant(name, APP)
        broker.admin.request("POST", f"namespaces/{name}/permissions/{PRODUCER}", ["produce"])
        broker.grant_basics(PRODUCER)
        self.witness = f"persistent://public/default/witness_{uuid.uuid4().hex}"
        server = {"service_url": link.service_url, "tls_ca_file": None}
        server |= {"witness_topic": self.witness, **options}
        self.db = new_secure_db(server, token=broker.token(role))
        self.sql = self.db.connect()
        self.db.wait_for_state("running")

    def new_topic(self, partitions=0):
        name = self.namespace.topic(f"topic_{uuid.uuid4().hex}")
        self.broker.admin.create_topic(name, partitions)
        return Topic(name, self.judge, self.broker.admin)

    def send(self, payload, *topics):
        with self.sql.transaction():
            return [self.sql.send(topic.name, payload) for topic in topics][-1]

    def deliver(self, payload, *topics):
        """A repair waits for the coordinator's older transactions, which a test may have left."""
        self.sql.call("txn_wait", self.send(payload, *topics), timeout=f"{PATIENCE}s")

    def skip(self, *partitions, of):
        """Renames them in the next registration of the partition `of`, so they get no marker."""

        def rename(frame):
            names = [f"{n}_none" if n in partitions else n for n in frame.texts("partitions")]
            return frame.with_texts("partitions", names)

        registers = frames(Kind.ADD_PARTITION_TO_TXN, where=lambda f: of in f.texts("partitions"))
        return self.link.corrupt(registers, rename)

    def answer_to_commit(self, skipped):
        def is_its_commit(frame):
            return skipped.victim and COMMIT(frame) and frame.txn == skipped.victim.txn

        return answers(is_its_commit)

    def crash_in_commit(self, send, *partitions, of, meanwhile=lambda: None):
        """PostgreSQL dies without the coordinator's answer, and the skipped topics then move."""
        skipped = self.skip(*partitions, of=of)
        lost = self.link.swallow(self.answer_to_commit(skipped))
        sent = send()
        lost.wait()
        self.db.cluster.kill()
        for partition in partitions:
            self.broker.admin.unload(partition)
        meanwhile()
        self.db.cluster.start()
        self.sql = self.db.connect()
        return sent

    def trim(self, topic, later=("in a later ledger",)):
        """As happens once all subscriptions are past the messages."""

        def has_one_ledger():
            with suppress(AdminError):  # It may be trimming already.
                self.namespace.trim(topic.name)
            return len(self.broker.admin.internal_stats(topic.name)["ledgers"]) == 1

        self.namespace.retain_nothing()
        self.broker.admin.unload(topic.name)
        topic.publish(list(later))
        wait_until(has_one_ledger, "the older ledgers to go")

    def counts(self):
        status = self.db.wait_for_state("running")
        return {"repairs": status.repairs, "unverified": status.unverified_deliveries}

    def outcome(self, sent):
        wait_until(lambda: self.sql.call("txn_status", sent) != "pending", "the outcome")
        return self.sql.call("txn_status", sent)


@pytest.fixture
def new_sender(secure_broker, new_secure_db):
    url = secure_broker.service_url
    with closing(Judge(url, secure_broker.token(ADMIN))) as judge, Link(url) as link:
        yield lambda *how, **options: Sender(
            secure_broker, judge, link, new_secure_db, *how, **options
        )
        print(*link.frames()[-150:], sep="\n")
