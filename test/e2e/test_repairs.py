"""A commit skips a topic, and the relay never hears of it. The login is no superuser."""

from collections import Counter

import pytest

from linked import COMMIT, DATA_SEND, answers, frames, witness_record
from rig.frames import Kind
from rig.secure_broker import ADMIN, PRODUCER
from rig.waiting import wait_until
from topics import numbered, texts

pytest_plugins = ["secure_fixtures", "forced_skips"]
pytestmark = pytest.mark.private_cluster


def test_the_receipts_are_stored_before_the_commit_is_sent(new_sender):
    sender = new_sender()
    topic = sender.new_topic()
    sender.deliver("1", topic)
    link = sender.link
    (send,), (record,) = link.frames(DATA_SEND), link.frames(witness_record(2, 3))
    steps = [
        link.wait_for(answers(lambda request: request is send)),
        record,
        link.wait_for(answers(lambda request: request is record)),
        link.wait_for(lambda frame: COMMIT(frame) and frame.txn == send.txn),
    ]
    assert link.frames(lambda frame: frame in steps) == steps
    assert topic.stats()["subscriptions"] == {}


def test_of_five_commits_none_is_lost_and_none_repeated(new_sender):
    """The second skips the topic, and the fourth the witness topic."""
    sender = new_sender()
    topic, other = sender.new_topic(), sender.new_topic()
    sender.deliver("1", topic, other)
    sender.crash_in_commit(lambda: sender.send("2", topic, other), topic.name, of=topic.name)
    sender.deliver("3", topic, other)
    assert sender.counts() == {"repairs": 1, "unverified": 0}
    sender.crash_in_commit(lambda: sender.send("4", topic, other), sender.witness, of=topic.name)
    sender.deliver("5", topic, other)
    assert sender.counts() == {"repairs": 1, "unverified": 0}
    assert topic.texts() == other.texts() == ["1", "2", "3", "4", "5"]


@pytest.mark.parametrize("skipped", ["topic witness", "topic other witness", ""])
def test_whatever_is_skipped_each_topic_gets_it_once(new_sender, skipped):
    sender = new_sender()
    topic, other = sender.new_topic(), sender.new_topic()
    names = {"topic": topic.name, "other": other.name, "witness": sender.witness}
    sender.deliver("0", topic, other)
    partitions = [names[each] for each in skipped.split()]
    sender.crash_in_commit(lambda: sender.send("1", topic, other), *partitions, of=topic.name)
    sender.deliver("2", topic, other)
    assert topic.texts() == other.texts() == numbered(3)


def test_a_superuser_needs_no_repair(new_sender):
    sender = new_sender(ADMIN)
    topic = sender.new_topic()
    sender.crash_in_commit(lambda: sender.send("0", topic), topic.name, of=topic.name)
    assert texts(topic.delivered(sender.db)) == ["0"]
    assert sender.counts() == {"repairs": 0, "unverified": 0}


def test_a_lost_answer_without_a_crash(new_sender):
    sender = new_sender()
    topic, other = sender.new_topic(), sender.new_topic()
    sender.link.cut(sender.answer_to_commit(sender.skip(topic.name, of=topic.name)))
    for number in numbered(3):
        sender.send(number, topic, other)
    assert texts(topic.delivered(sender.db)) == other.texts() == numbered(3)
    assert sender.counts() == {"repairs": 1, "unverified": 0}


def test_a_stage_that_another_has_followed(new_sender):
    sender = new_sender()
    topic = sender.new_topic()
    second = sender.db.connect()

    def stage_two_and_commit_the_first():
        with sender.sql.transaction():
            sender.sql.send(topic.name, "0")
            sender.sql.call("txn_prepare_commit")
            second.execute("BEGIN")
            second.send(topic.name, "never committed")
            second.call("txn_prepare_commit")

    sender.crash_in_commit(stage_two_and_commit_the_first, topic.name, of=topic.name)
    sender.deliver("1", topic)
    assert topic.texts() == numbered(2)


@pytest.mark.parametrize("size", [1, 30_000], ids=["small", "in parts"])
def test_a_repair_routes_as_the_first_delivery_did(new_sender, size):
    """Although the topic has grown since, and the server hashes otherwise."""
    sender = new_sender()
    topic = sender.new_topic(partitions=3)
    payloads = [number.ljust(size) for number in numbered(120)]

    def send():
        with sender.sql.transaction():
            for number, payload in enumerate(payloads):
                sender.sql.send(topic.name, payload, key=f"k{number % 20}" if number % 3 else None)

    def change_the_routing():
        sender.broker.admin.add_partitions(topic.name, 5)
        sender.link.freeze()

    skipped = [f"{topic.name}-partition-{number}" for number in (0, 1)]
    sender.crash_in_commit(send, *skipped, of=skipped[0], meanwhile=change_the_routing)
    sender.sql.execute("ALTER SERVER pulsar OPTIONS (ADD hashing 'murmur3')")
    sender.db.restart_relay()
    sender.link.thaw()

    seen = topic.delivered(sender.db)
    assert Counter(texts(seen)) == Counter(payloads)
    assert {message.partition for message in seen} == {0, 1, 2}
    for partition in range(3):
        numbers = [int(message.text) for message in seen if message.partition == partition]
        assert numbers == sorted(numbers)


@pytest.mark.parametrize("fault", ["before its commit", "after its commit", "skipped too"])
def test_a_crash_in_the_repair(new_sender, fault):
    sender = new_sender()
    topic, other = sender.new_topic(), sender.new_topic()
    link, struck = sender.link, []

    def await_the_repair():
        """The empty transactions of reading back register no witness topic."""
        both = {topic.name, sender.witness}
        registers = frames(
            Kind.ADD_PARTITION_TO_TXN, where=lambda f: {*f.texts("partitions")} == both
        )
        renamed = [f"{topic.name}_none", sender.witness] if fault == "skipped too" else both
        repair = link.corrupt(registers, lambda f: f.with_texts("partitions", renamed))
        if fault == "before its commit":
            struck.append(link.swallow(lambda f: repair.victim and COMMIT(f)))
        else:
            struck.append(link.swallow(sender.answer_to_commit(repair)))

    sender.crash_in_commit(
        lambda: sender.send("0", topic, other),
        topic.name,
        of=topic.name,
        meanwhile=await_the_repair,
    )
    struck[0].wait()
    sender.db.cluster.kill()
    sender.db.cluster.start()
    sender.sql = sender.db.connect()
    sender.deliver("1", topic, other)
    assert topic.texts() == other.texts() == numbered(2)


def test_a_repair_that_is_refused_leaves_a_doubt_and_blocks_no_other_topic(new_sender):
    sender = new_sender()
    topic, free = sender.new_topic(), sender.new_topic()
    sent = sender.crash_in_commit(
        lambda: sender.send("0".ljust(5000), topic),
        topic.name,
        of=topic.name,
        meanwhile=lambda: sender.namespace.limit_message_size(topic.name, 1000),
    )
    assert sender.outcome(sent) == "in_doubt"
    sender.deliver("free", free)
    assert topic.texts() == []


def test_a_login_that_may_not_read_back_goes_on_with_a_warning(new_sender):
    sender = new_sender(PRODUCER)
    topic = sender.new_topic()
    sender.crash_in_commit(lambda: sender.send("0", topic), of=topic.name)
    sender.deliver("1", topic)
    assert topic.texts() == numbered(2)
    assert sender.counts() == {"repairs": 0, "unverified": 1}
    assert "WARNING:  could not verify" in sender.db.cluster.log()


def test_it_doubts_a_commit_during_which_it_saw_the_topic_move(new_sender):
    sender = new_sender(PRODUCER)
    topic = sender.new_topic()
    answer = sender.link.delay(sender.answer_to_commit(sender.skip(topic.name, of=topic.name)))
    sent = sender.send("0", topic)
    answer.wait()
    sender.broker.admin.unload(topic.name)
    answer.release()
    assert sender.outcome(sent) == "in_doubt"
    assert f'on "{topic.name}": the login may not read' in sender.db.cluster.log()

    # Its witness is there, and must not settle the matter.
    since = sender.db.cluster.log_position()
    sender.sql.call("pause")
    sender.db.wait_for_state("paused")
    sender.sql.execute("UPDATE pulsar.bookmarks SET stamp = 1")  # So that all is read again.
    sender.db.restart_relay()  # The old one would store the bookmark that it remembers.
    sender.sql.call("resume")
    wait_until(lambda: "lost part of its history" in sender.db.cluster.log(since), "a recovery")
    assert sender.sql.call("txn_status", sent) == "in_doubt"

    sender.sql.call("retry", sent)
    assert texts(topic.delivered(sender.db)) == ["0"]


def test_another_message_between_the_chunks_of_ours_is_no_sign_of_an_abort(new_sender):
    sender = new_sender()
    topic = sender.new_topic()
    payload = "0".ljust(6_000_000, "x")

    def publish_after_the_first_chunk():
        wait_until(lambda: sender.link.frames(answers(DATA_SEND)), "its receipt")
        topic.publish(["between"])

    sender.link.on(
        lambda frame: DATA_SEND(frame) and len(frame.raw) < len(payload) / 2,
        publish_after_the_first_chunk,
    )
    sent = sender.crash_in_commit(lambda: sender.send(payload, topic), of=topic.name)
    assert sender.outcome(sent) == "delivered"
    assert sender.counts() == {"repairs": 0, "unverified": 0}
    assert [len(text) for text in topic.texts()] == [len("between"), len(payload)]


@pytest.mark.parametrize("later", [["later"], []], ids=["in part", "to the end"])
def test_evidence_that_is_trimmed_counts_as_delivered_with_a_warning(new_sender, later):
    sender = new_sender()
    topic = sender.new_topic()
    sent = sender.crash_in_commit(
        lambda: sender.send("0", topic), of=topic.name, meanwhile=lambda: sender.trim(topic, later)
    )
    assert sender.outcome(sent) == "delivered"
    assert len(sender.link.frames(DATA_SEND)) == 1
    assert sender.counts() == {"repairs": 0, "unverified": 1}
    assert "WARNING:  could not verify" in sender.db.cluster.log()


@pytest.mark.private_cluster({"pulsar.broker_timeout": "3s"})
def test_evidence_that_goes_after_it_was_long_withheld_leaves_a_doubt(new_sender):
    sender = new_sender()
    topic = sender.new_topic()
    registers = frames(
        Kind.ADD_PARTITION_TO_TXN, where=lambda f: topic.name in f.texts("partitions")
    )

    def keep_it_withheld():
        for _ in range(10):
            sender.link.swallow(registers)

    sent = sender.crash_in_commit(
        lambda: sender.send("0", topic), topic.name, of=topic.name, meanwhile=keep_it_withheld
    )
    before = len(sender.link.frames(registers))
    wait_until(lambda: len(sender.link.frames(registers)) > before + 2, "attempts to free it")

    # What it has seen must outlast its connections.
    sender.broker.admin.unload(sender.witness)
    sender.broker.admin.request("DELETE", f"{topic.name.replace('://', '/')}?force=true")
    assert sender.outcome(sent) == "in_doubt"
    assert "its messages were withheld, and are gone now" in sender.db.cluster.log()


def test_a_commit_that_expired_is_delivered_anew(new_sender):
    """Its receipts are on record, but it never committed."""
    sender = new_sender()
    topic = sender.new_topic()
    unsent = sender.link.swallow(lambda f: COMMIT(f) and sender.link.frames(DATA_SEND))
    sender.send("0", topic)
    txn = unsent.wait().txn
    sender.db.cluster.kill()
    sender.broker.admin.request("POST", f"transactions/abortTransaction/0/{txn}", version=3)
    wait_until(lambda: topic.texts() == [], "the abort")
    sender.db.cluster.start()
    assert texts(topic.delivered(sender.db)) == ["0"]
    assert sender.counts() == {"repairs": 0, "unverified": 0}
