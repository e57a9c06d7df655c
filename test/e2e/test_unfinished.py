"""A coordinator decides a transaction, fails to have its markers written, and does not retry."""

from contextlib import contextmanager

import pytest

from linked import ABORT, COMMIT, answers, ending_of_sends
from rig.admin import Admin, AdminError
from rig.secure_broker import ADMIN
from rig.waiting import wait_until
from topics import numbered, texts

pytest_plugins = ["secure_fixtures", "forced_skips"]

OPERATOR = "operator"


def is_superuser(admin):
    try:
        admin.request("GET", "brokers/configuration/values")
    except AdminError:
        return False
    return True


@contextmanager
def markers_refused(broker):
    """The coordinator logs in to its own broker, which takes markers only from a superuser."""
    operator = Admin(broker.admin.url, broker.token(OPERATOR))
    broker.admin.request("POST", f"brokers/configuration/superUserRoles/{OPERATOR}")
    try:
        wait_until(lambda: not is_superuser(broker.admin), "the new superuser")
        yield operator
    finally:
        operator.request("POST", f"brokers/configuration/superUserRoles/{ADMIN}")
        wait_until(lambda: is_superuser(broker.admin), "the old superuser")


def unfinished(admin):
    slow = admin.transactions("slowTransactions/0")
    return [txn["status"] for txn in slow.values() if txn["status"] != "OPEN"]


def fail_to_finish(sender, ending, topic, work):
    """Leaves the link frozen, and returns the statuses of the unfinished transactions."""
    delayed = sender.link.delay(ending_of_sends(sender.link, ending, topic.name))
    work()
    request = delayed.wait()
    with markers_refused(sender.broker) as operator:
        delayed.release()
        sender.link.wait_for(answers(lambda frame: frame is request))
        sender.link.freeze()
        return unfinished(operator)


@pytest.mark.parametrize("restarts", [False, True], ids=["same relay", "new relay"])
def test_a_commit_is_repeated(new_sender, restarts):
    sender = new_sender()
    topic = sender.new_topic()
    sender.deliver("0", topic)
    assert "COMMITTING" in fail_to_finish(sender, COMMIT, topic, lambda: sender.send("1", topic))
    if restarts:
        sender.db.restart_relay()
    sender.link.thaw()

    sender.send("2", topic)
    assert texts(topic.delivered(sender.db)) == numbered(3)
    assert sender.counts() == {"repairs": 0, "unverified": 0}
    wait_until(lambda: not unfinished(sender.broker.admin), "every transaction to be finished")


def test_so_is_an_abort(new_sender):
    def roll_back():
        with sender.sql.transaction(rollback=True):
            sender.sql.send(topic.name, "rolled back")
            sender.sql.call("txn_prepare_commit")

    sender = new_sender()
    topic = sender.new_topic()
    sender.deliver("0", topic)
    assert "ABORTING" in fail_to_finish(sender, ABORT, topic, roll_back)
    sender.link.thaw()

    sender.send("1", topic)
    assert texts(topic.delivered(sender.db)) == numbered(2)
    wait_until(lambda: not unfinished(sender.broker.admin), "every transaction to be finished")
