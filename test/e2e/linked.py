"""Putting the faulty link between a relay and its broker, and naming the frames that cross it."""

from contextlib import closing, contextmanager

from rig.frames import Kind
from rig.judge import Outgoing
from rig.waiting import wait_until

# Parts of topics' names; the last is in those that the fixtures make.
COORDINATOR = "/transaction_coordinator_assign"
WITNESS = "/pg_pulsar_witness_"
DATA = "/topic_"

SHORT = "500ms"
"""A broker timeout for tests in which the relay has to give up on an answer."""
ENDLESS = "1h"
"""One with which it never does, and no transaction expires."""


def frames(kind, topic="", where=lambda _: True):
    return lambda frame: frame.kind == kind and topic in frame.topic and where(frame)


def answers(match):
    return lambda frame: frame.request is not None and match(frame.request)


def in_txn(frame):
    return frame.txn is not None


def plain(frame):
    return frame.txn is None


def witness_record(version, kind):
    """A record begins with its magic number, its format's version and its kind."""
    start = b"PGPW" + bytes([version, kind])
    return lambda frame: frame.kind == Kind.SEND and frame.payload.startswith(start)


INTENT_SEND = frames(Kind.SEND, WITNESS, witness_record(1, 1))
RECEIPTS_SEND = frames(Kind.SEND, WITNESS, witness_record(2, 3))
WITNESS_SEND = frames(Kind.SEND, WITNESS, in_txn)
DATA_SEND = frames(Kind.SEND, DATA)
CHECKPOINT_SEND = witness_record(2, 4)
BARRIER = frames(Kind.SEND, DATA, lambda frame: frame.number("marker"))
TAGGED_SEND = frames(Kind.SEND, DATA, lambda frame: plain(frame) and not BARRIER(frame))
COMMIT = frames(Kind.END_TXN, where=lambda frame: not frame.number("abort"))
ABORT = frames(Kind.END_TXN, where=lambda frame: frame.number("abort"))
TXN_ACK = frames(Kind.ACK, DATA, in_txn)
PLAIN_ACK = frames(Kind.ACK, DATA, plain)


def ending_of_sends(link, ending, topic):
    """Matches the COMMIT or the ABORT of a transaction that has sent to the topic."""
    sends = frames(Kind.SEND, topic)
    return lambda frame: ending(frame) and frame.txn in {s.txn for s in link.frames(sends)}


def commit_of_data(link):
    """Matches no commit of a heartbeat, or of a recovery's sentinel."""
    return ending_of_sends(link, COMMIT, DATA)


def _alter_system(db, change):
    def loaded_at():
        with closing(db.connect()) as session:
            return session.value("SELECT pg_conf_load_time()")

    before = loaded_at()
    with closing(db.connect()) as session:
        session.execute(f"ALTER SYSTEM {change}")
        session.execute("SELECT pg_reload_conf()")
    wait_until(lambda: loaded_at() > before, "the settings to be reloaded")


@contextmanager
def broker_timeout(db, value):
    """For the connection pools that are made meanwhile, in the whole cluster."""
    _alter_system(db, f"SET pulsar.broker_timeout = '{value}'")
    try:
        yield
    finally:
        _alter_system(db, "RESET pulsar.broker_timeout")


def wait_for_state(db, state):
    with closing(db.connect()) as session:
        query = "SELECT * FROM pulsar.status WHERE state = %s"
        return wait_until(lambda: session.rows(query, state), f"the server to be {state}")[0]


def start_relay(db, link, **options):
    """Returns once it has recovered, so that the next frames are those of the test's own doing."""
    db.add_server(link.service_url, **options)
    wait_for_state(db, "running")


def publish_in_order(source, payloads):
    source.topic.publish([Outgoing(payload.encode(), "key") for payload in payloads])


def show_frames(link):
    """For the report of a failure."""
    print(*link.frames()[-150:], sep="\n")
