"""Direct delivery, on a broker that has transactions, deduplication and retention off."""

from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pulsar
import pytest

import expect
from linked import BARRIER, CHECKPOINT_SEND, TAGGED_SEND, answers, frames
from rig.broker import AS_SHIPPED
from rig.frames import Kind
from rig.secure_broker import ADMIN, APP, PRODUCER, SecureBroker
from rig.waiting import wait_until
from topics import Source, numbered, texts

pytest_plugins = ["secure_fixtures", "direct_sender"]
pytestmark = pytest.mark.private_cluster

# Partitions are closed, and their pins go, after a few times this.
BRISK = pytest.mark.private_cluster({"pulsar.broker_timeout": "1s"})


@pytest.fixture(scope="module")
def secure_broker():
    with SecureBroker(AS_SHIPPED) as started:
        yield started


def test_commits_arrive_and_rollbacks_do_not(sender):
    topic = sender.new_topic()
    for number in numbered(6):
        with sender.sql.transaction(rollback=int(number) % 2):
            sender.sql.call("txn_begin")
            sender.sql.send(topic.name, number)
    assert sender.words(topic) == ["0", "2", "4"]
    assert not [f for f in sender.link.frames() if "TXN" in f.kind.name or "TC_" in f.kind.name]
    assert not [f for f in sender.link.frames() if "pulsar/system" in f.topic]


def test_a_partition_is_opened_once_and_then_costs_no_wait(sender):
    topic = sender.new_topic()
    start = len(sender.link.frames())
    for number in numbered(3):
        sender.deliver(number, topic)
    kinds = {"pin": frames(Kind.SUBSCRIBE, topic.name), "barrier": BARRIER, "send": TAGGED_SEND}
    kinds |= {"stored": answers(BARRIER), "recorded": answers(CHECKPOINT_SEND)}
    steps = [
        name for f in sender.link.frames()[start:] for name, match in kinds.items() if match(f)
    ]
    assert steps[:6] == ["pin", "barrier", "stored", "recorded", "send", "recorded"]
    assert (steps.count("barrier"), steps.count("send")) == (1, 3)


def test_check_server_needs_no_coordinator(sender):
    steps = sender.sql.rows("SELECT * FROM pulsar.check_server()")
    assert all(step.ok and step.hint is None for step in steps)
    assert {step.step: step.detail for step in steps}["coordinator"] == "not used"


@pytest.mark.parametrize(
    ("role", "remedy"), [(ADMIN, "transactionCoordinatorEnabled=true"), (APP, "grant-permission")]
)
def test_the_other_mode_names_both_remedies_and_keeps_its_backlog(new_direct_sender, role, remedy):
    sender = new_direct_sender(role)
    topic = sender.new_topic()
    sender.sql.execute("ALTER SERVER pulsar OPTIONS (DROP delivery)")
    hint = sender.sql.value("SELECT hint FROM pulsar.check_server() WHERE NOT ok")
    assert remedy in hint
    assert "delivery to 'direct'" in hint
    sender.send("0", topic)
    sender.sql.execute("ALTER SERVER pulsar OPTIONS (ADD delivery 'direct')")
    sender.sql.call("create_subscription", "s", topic.name)  # The old error is not raised again.
    assert sender.words(topic) == ["0"]


def test_staging_is_refused_and_the_transaction_can_go_on(sender):
    topic = sender.new_topic()
    with sender.sql.transaction():
        sender.sql.send(topic.name, "0")
        with expect.raises(expect.NOT_ALLOWED), sender.sql.transaction():
            sender.sql.call("txn_prepare_commit")
    assert sender.words(topic) == ["0"]


def test_receiving_and_sending_on(sender):
    source, results = Source(sender.new_topic(), "s"), sender.new_topic()
    sender.sql.call("create_subscription", "s", source.topic.name)
    sender.send_together(source.topic, numbered(3))
    sender.db.wait_for_delivery()
    sender.crash()
    with sender.sql.transaction():
        for message in source.take(sender.sql, 3):
            sender.sql.send(results.name, message.payload)
    assert sender.words(results) == numbered(3)
    assert source.remaining(sender.sql) == []


@pytest.mark.parametrize("stored", [0, 2, 5])
def test_after_a_crash_only_what_is_missing_is_sent(sender, stored):
    topic = sender.new_topic()
    sender.crash_in_delivery(topic, numbered(5), stored=stored)
    assert sender.words(topic) == ["before", *numbered(5)]


def test_so_it_is_of_a_transaction_in_parts_although_the_routing_has_changed(sender):
    topic = sender.new_topic(partitions=2)
    payloads = [number.ljust(30_000) for number in numbered(200)]
    cut = sender.link.silence(sender.nth_send(120))
    sender.send_together(topic, payloads)
    cut.wait()
    sender.crash(lambda: sender.broker.admin.add_partitions(topic.name, 5))
    seen = topic.delivered(sender.db)
    assert Counter(texts(seen)) == Counter(payloads)
    assert {message.partition for message in seen} == set(range(5))


def test_each_attempt_sends_a_message_without_a_key_to_the_same_partition(sender):
    """Or else it could land behind a later message, which an earlier attempt has stored."""
    topic = sender.new_topic(partitions=5)
    for attempt in range(4):
        lost = sender.link.delay(TAGGED_SEND)
        if attempt == 0:
            sender.send("0", topic)
        else:
            sender.link.cut_all()
        lost.wait()
    sender.link.cut_all()
    sender.db.wait_for_delivery()
    assert len({frame.topic for frame in sender.link.frames(TAGGED_SEND)}) == 1
    assert sender.words(topic) == ["0"]


def test_a_batch_that_holds_several_transactions_is_found(new_direct_sender):
    sender = new_direct_sender(batching="mixed", compression="zstd")
    topics = [sender.new_topic(), sender.new_topic()]
    sender.sql.call("pause")
    for number in numbered(20):
        sender.send(number, *topics, *topics)
    lost = sender.lose_next_checkpoint()
    sender.sql.call("resume")
    lost.wait()
    assert sender.n_sends() == len(topics)
    sender.crash()
    for topic in topics:
        assert sender.words(topic) == [number for number in numbered(20) for _ in "ab"]


def test_a_crash_between_two_keys_batches_repeats_and_loses_nothing(new_direct_sender):
    sender = new_direct_sender(batching="by_key")
    topic = sender.new_topic()
    sender.deliver("-1".ljust(1000), topic)
    lost = sender.link.delay(sender.nth_send(3))
    with sender.sql.transaction():
        for number in range(40):
            sender.sql.send(topic.name, str(number), key=str(number % 4))
    lost.wait()
    sender.crash()
    assert sender.words(topic)[1:] == [str(n) for key in range(4) for n in range(key, 40, 4)]


@pytest.mark.parametrize("stored", [1, 2], ids=["one chunk", "both"])
def test_a_chunked_message_counts_only_whole(sender, stored):
    topic = sender.new_topic()
    lost = sender.link.delay(sender.nth_send(2)) if stored == 1 else sender.lose_next_checkpoint()
    sender.send("0".ljust(6_000_000), topic)
    lost.wait()
    sender.link.wait_for(answers(TAGGED_SEND))
    sender.crash()
    sender.db.wait_for_delivery()
    assert sender.n_sends() == (4 if stored == 1 else 2)
    assert sender.words(topic) == ["0"]


def test_our_own_subscriptions_acknowledge_the_abandoned_chunks(sender):
    source = Source(sender.new_topic(), "s")
    sender.sql.call("create_subscription", "s", source.topic.name)
    lost = sender.link.delay(sender.nth_send(2))
    sender.send("0".ljust(6_000_000), source.topic)
    lost.wait()
    sender.link.wait_for(answers(TAGGED_SEND))
    sender.crash()
    with sender.sql.transaction():
        assert [len(message.payload) for message in source.take(sender.sql, 1)] == [6_000_000]
    source.wait_until_empty()


def test_a_delayed_message_is_found_before_its_time(sender):
    topic = sender.new_topic()
    lost = sender.lose_next_checkpoint()
    sender.sql.send(topic.name, "0", deliver_at=datetime.now(UTC) + timedelta(days=1))
    lost.wait()
    sender.crash()
    assert sender.words(topic) == ["0"]


def test_sends_of_a_dead_relay_that_are_still_on_their_way_are_waited_for(sender):
    topic = sender.new_topic()
    sender.deliver("0".ljust(100), topic)
    late = sender.link.delay(TAGGED_SEND)
    sender.send("1", topic)
    late.wait()
    sender.db.cluster.kill()
    sender.db.cluster.start()
    producers = frames(Kind.PRODUCER, topic.name)
    wait_until(lambda: len(sender.link.frames(producers)) > 1, "the new relay's producer")
    late.release()
    assert sender.words(topic) == numbered(2)


def test_other_producers_messages_are_passed_over(sender):
    topic = sender.new_topic()
    others = [f"other {number}" for number in range(3000)]
    sender.crash_in_delivery(topic, numbered(3), stored=2, meanwhile=lambda: topic.publish(others))
    assert sender.words(topic) == ["before", "0", "1", *others, "2"]


def test_so_are_those_of_another_server_in_the_same_transaction(sender):
    topic = sender.new_topic()
    sender.db.add_server(sender.broker.service_url, "second", delivery="direct")
    token = sender.broker.token()
    sender.sql.execute(f"CREATE USER MAPPING FOR PUBLIC SERVER second OPTIONS (token '{token}')")
    lost = sender.link.delay(TAGGED_SEND)
    with sender.sql.transaction():
        sender.sql.send(topic.name, "first", server="pulsar")
        sender.sql.send(topic.name, "second", server="second")
    lost.wait()
    assert texts(sender.judge.first(topic.name)) == ["second"]
    sender.crash()
    sender.db.wait_for_delivery()
    assert topic.texts() == ["second", "first"]


def test_unloads_of_the_topic_and_the_witness_topic(sender):
    topic = sender.new_topic()
    payloads = numbered(400)
    for start in range(0, len(payloads), 50):
        sender.send_together(topic, payloads[start : start + 50])
        sender.broker.admin.unload(sender.witness if start % 150 == 0 else topic.name)
    assert sender.words(topic) == payloads


def test_with_deduplication_on(sender):
    sender.broker.admin.set_deduplication(sender.namespace.name, enabled=True)
    topic = sender.new_topic()
    sender.crash_in_delivery(
        topic, numbered(4), stored=2, meanwhile=lambda: sender.broker.admin.unload(topic.name)
    )
    assert sender.words(topic) == ["before", *numbered(4)]


def test_the_pin_keeps_what_consumers_have_finished_with(sender):
    """The other topic shows that the broker would have trimmed it."""
    topic, unpinned = sender.new_topic(kept=False), sender.new_topic(kept=False)
    unpinned.publish(["old"])

    def try_to_trim():
        sender.broker.admin.unload(topic.name)
        topic.publish(["later"])
        sender.trim(unpinned)
        sender.namespace.trim(topic.name)

    sent = sender.crash_in_delivery(topic, numbered(3), stored=2, meanwhile=try_to_trim)
    assert sender.outcome(sent) == "delivered"
    assert sender.words(topic) == ["before", "0", "1", "later", "2"]


@pytest.mark.parametrize("policy", ["producer_exception", "producer_request_hold"])
def test_a_pin_that_exceeds_a_backlog_quota_does_not_keep_the_relay_out(sender, policy):
    topic = sender.new_topic()
    others = [f"other{number}".ljust(1000) for number in range(200)]

    def exceed_the_quota():
        topic.publish(others)
        sender.namespace.clear_backlog(topic.name, sender.KEEPER)
        sender.namespace.limit_backlog(50_000, policy)

    sent = sender.crash_in_delivery(topic, numbered(3), stored=2, meanwhile=exceed_the_quota)
    sender.link.wait_for(frames(Kind.ERROR, where=lambda f: b"quota" in f.raw))
    wait_until(lambda: sender.sql.call("txn_status", sent) == "delivered", "the delivery")
    assert sender.words(topic) == ["before", "0", "1", *map(str.rstrip, others), "2"]


@pytest.mark.parametrize("loss", ["unsubscribe", "clear_backlog"])
def test_without_it_what_is_not_found_is_in_doubt_and_a_retry_sends_only_that(sender, loss):
    topic, free = sender.new_topic(), sender.new_topic()
    sent = sender.crash_in_delivery(
        topic,
        numbered(3),
        stored=2,
        meanwhile=lambda: getattr(sender.namespace, loss)(topic.name, *sender.pins(topic)),
    )
    assert sender.outcome(sent) == "in_doubt"
    sender.deliver("free", free)
    sender.crash()
    assert sender.outcome(sent) == "in_doubt"
    sender.sql.call("retry", sent)
    assert sender.words(topic) == ["before", *numbered(3)]


def test_what_is_found_whole_is_in_no_doubt(sender):
    topic = sender.new_topic()
    sent = sender.crash_in_delivery(
        topic,
        numbered(3),
        stored=3,
        meanwhile=lambda: sender.namespace.unsubscribe(topic.name, *sender.pins(topic)),
    )
    assert sender.outcome(sent) == "delivered"


def test_a_topic_that_is_deleted_and_made_again_leaves_a_doubt(sender):
    topic = sender.new_topic()
    sent = sender.crash_in_delivery(
        topic, numbered(3), stored=2, meanwhile=lambda: sender.namespace.delete(topic.name)
    )
    assert sender.outcome(sent) == "in_doubt"


def test_a_topic_that_cannot_be_read_back_holds_up_only_itself(sender):
    topic, free = sender.new_topic(), sender.new_topic()
    exclusive = []

    def let_another_producer_take_it():
        mode = pulsar.ProducerAccessMode.WaitForExclusive
        exclusive.append(sender.judge.client.create_producer(topic.name, access_mode=mode))

    sender.crash_in_delivery(topic, numbered(3), stored=2, meanwhile=let_another_producer_take_it)
    sender.deliver("free", free)
    wait_until(lambda: "have to be read back first" in sender.error(), "the reason")

    # Nor does a later attempt hold it up: the relay has not yet given up on this answer.
    sender.link.swallow(frames(Kind.ERROR, topic.name)).wait()
    given_up = frames(Kind.CLOSE_PRODUCER, topic.name)
    n_given_up = len(sender.link.frames(given_up))
    sender.deliver("free", free)
    assert len(sender.link.frames(given_up)) == n_given_up

    sender.crash()
    sender.sql.call("pause")
    sender.db.wait_for_state("paused")
    sender.sql.call("resume")
    sender.deliver("free", free)
    exclusive[0].close()
    assert sender.words(topic) == ["before", *numbered(3)]


@pytest.mark.parametrize("limit", ["size", "delay"])
def test_nothing_overtakes_a_message_that_is_refused(sender, limit):
    topic, free = sender.new_topic(), sender.new_topic()
    refused = {"payload": "2".ljust(5000)}
    if limit == "size":
        sender.namespace.limit_message_size(topic.name, 1000)
    else:
        sender.namespace.limit_delay(60_000)
        sender.broker.admin.unload(topic.name)
        refused = {"payload": "2", "deliver_at": datetime.now(UTC) + timedelta(hours=1)}
    with sender.sql.transaction():
        sender.send_together(topic, numbered(2))
        sent = sender.sql.send(topic.name, **refused)
        sender.send_together(topic, numbered(2, start=3))
    sender.send("5", topic)
    with expect.raises(expect.BROKER_NOT_ALLOWED):
        sender.sql.call("txn_wait", sent)
    sender.deliver("free", free)
    assert topic.texts() == numbered(2)

    sender.crash()
    sender.namespace.limit_message_size(topic.name, 10_000)
    sender.namespace.limit_delay(0)
    assert sender.words(topic) == numbered(6)


def test_the_rest_of_a_refused_transaction_can_be_discarded(sender):
    topic = sender.new_topic()
    sender.namespace.limit_message_size(topic.name, 1000)
    sent = sender.send_together(topic, ["0", "1".ljust(5000), "2"])
    sender.send("3", topic)
    with expect.raises(expect.BROKER_NOT_ALLOWED):
        sender.sql.call("txn_wait", sent)
    sender.sql.call("pause")
    sender.db.wait_for_state("paused")
    sender.sql.discard(sent)
    sender.sql.call("resume")
    assert sender.words(topic) == ["0", "3"]


@BRISK
def test_a_refused_transaction_does_not_keep_what_others_send(sender):
    topic = sender.new_topic()
    sender.namespace.limit_message_size(topic.name, 1000)
    with expect.raises(expect.BROKER_NOT_ALLOWED):
        sender.sql.call("txn_wait", sender.send("0".ljust(5000), topic))
    topic.publish(numbered(500), batch_size=None)

    def kept():
        subscriptions = topic.stats()["subscriptions"]
        del subscriptions[sender.KEEPER]
        return sum(state["msgBacklog"] for state in subscriptions.values())

    wait_until(lambda: kept() < 100, "the pin to let them go")


def test_a_hole_is_reported_and_filled(sender):
    topic = sender.new_topic()
    sender.deliver("0".ljust(500), topic)
    sender.link.swallow(sender.nth_send(1))
    sender.send_together(topic, ["1", "2"])
    assert sender.words(topic) == ["0", "2", "1"]
    assert "has stored messages after one that it did not store" in sender.db.cluster.log()


def test_a_login_that_may_only_produce_is_blocked_with_the_reason(new_direct_sender):
    sender = new_direct_sender(PRODUCER)
    topic = sender.new_topic()
    with expect.raises("PS104"):
        sender.sql.call("txn_wait", sender.send("0", topic))
    assert "Direct delivery needs a subscription" in sender.error()
    assert topic.texts() == []


@BRISK
def test_a_pin_moves_on_while_in_use_and_goes_afterwards(sender):
    topic = sender.new_topic()
    sent = []

    def has_let_some_go():
        sent.append(str(len(sent)))
        sender.deliver(sent[-1], topic)
        cursors = sender.broker.admin.internal_stats(topic.name)["cursors"]
        return int(cursors[sender.pins(topic)[0]]["markDeletePosition"].split(":")[1]) > 0

    wait_until(has_let_some_go, "the pin to move")
    assert sender.sql.column("SELECT topic FROM pulsar.pins") == [topic.name]
    wait_until(lambda: not sender.sql.rows("TABLE pulsar.pins"), "the pin to go")
    assert sender.pins(topic) == []
    sender.crash_in_delivery(topic, ["a", "b"], stored=1)
    assert sender.words(topic) == [*sent, "before", "a", "b"]


@pytest.mark.parametrize("end", ["pause", "stop", "drop server", "drop extension", "drop database"])
def test_no_pin_outlives_its_server(sender, end):
    topic = sender.new_topic(partitions=2)
    sender.sql.call("txn_wait", sender.send_together(topic, numbered(20)))
    assert sender.pins(topic)
    with closing(sender.db.connect()) as sql:
        {
            "pause": lambda: sql.call("pause"),
            "stop": sender.db.cluster.stop,
            "drop server": lambda: sql.execute("DROP SERVER pulsar CASCADE"),
            "drop extension": lambda: sql.execute("DROP EXTENSION pg_pulsar CASCADE"),
            "drop database": sender.db.drop,
        }[end]()
    wait_until(lambda: not sender.pins(topic), "the pins to go")


def test_a_checkpoint_that_is_chunked_can_be_recovered_from(sender):
    def claim_a_small_limit(frame):
        return frame.with_field("max_message_size", 1000)

    def limit_the_witness_topic():
        """Its producer has the second connection."""
        for _ in range(2):
            sender.link.corrupt(frames(Kind.CONNECTED), claim_a_small_limit)

    topic = sender.new_topic(partitions=20)
    sender.crash(limit_the_witness_topic)
    for start in range(0, 300, 100):
        sender.sql.call("txn_wait", sender.send_together(topic, numbered(100, start=start)))
    assert sender.link.frames(frames(Kind.SEND, sender.witness, lambda f: f.number("is_chunk")))
    sender.sql.execute("CHECKPOINT")
    sender.crash()
    assert sorted(sender.words(topic), key=int) == numbered(300)
    assert "cannot be read" not in sender.db.cluster.log()


def test_a_copy_finishes_what_the_original_was_sending(sender, new_database):
    """The original is alive, and has the producer."""
    topic = sender.new_topic()
    sender.sql.call("pause")
    sender.send("0".ljust(500), topic)
    sender.send_together(topic, numbered(3, start=1))
    dump = sender.db.dump()
    held = sender.link.delay(sender.nth_send(3))
    sender.sql.call("resume")
    held.wait()

    copy = new_database()
    copy.restore(dump.replace(sender.link.service_url, sender.broker.service_url))
    copy.connect().call("take_over")
    copy.wait_for_delivery()
    held.release()
    sender.db.wait_for_state("superseded")
    assert [message.text.rstrip() for message in topic.delivered(copy)] == numbered(4)
