"""failing_id, skip, drop_dead_letters and alter_subscription."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import expect
from rig.judge import Outgoing
from rig.paths import CHECKOUT
from rig.waiting import wait_until
from test_consumers import applied, dead_letters, define_handler, wait_for
from test_parking import SOME, everything, parked  # noqa: F401
from test_sinks import row, wait_for_rows
from topics import Source, numbered, texts

FAILING = "SELECT failing_id, failing_key FROM pulsar.subscriptions"


def keyed(*payloads):
    return [Outgoing(payload.encode(), key="k") for payload in payloads]


def give_back(sql, source, count=1):
    with sql.transaction():
        messages = sql.receive(source.subscription, count)
        for message in messages:
            sql.call("txn_nack", message.id, delay="1h", reason="no good")
    return messages


def skip_failing(sql, source):
    view = wait_for(sql, "failing_id IS NOT NULL")
    sql.call("skip", source.subscription, view.failing_id)
    return view


def new_role(db, suffix, *options):
    name = f"{db.name}_{suffix}"
    db.connect().execute(f"""
        CREATE ROLE {name} LOGIN {" ".join(options)};
        GRANT USAGE ON FOREIGN SERVER pulsar TO {name}; GRANT ALL ON SCHEMA public TO {name}""")
    return name


@pytest.mark.both_modes
def test_a_delayed_message(db, topic):
    role = new_role(db, "app")
    sql, source = db.connect(role), Source(topic, "s")
    sql.call("create_subscription", "s", topic.name)
    topic.publish([Outgoing(b"bad", "k", {"a": "b"}), *keyed("next")], batch_size=2)
    assert wait_for(sql, "unacknowledged = 2").failing_id is None
    (bad,) = give_back(sql, source)
    assert sql.row(FAILING) == (bad.id, "k")

    with sql.transaction(rollback=True):
        sql.call("skip", "s", bad.id)
        assert len(dead_letters(sql)) == 1
        with expect.raises("2D000"):
            sql.call("txn_abort")
    assert (dead_letters(sql), sql.poll("s", 1), sql.row(FAILING)) == ([], [], (bad.id, "k"))

    for _ in range(2):
        sql.call("skip", "s", bad.id)
    assert sql.row(FAILING) == (None, None)
    letter = sql.row("TABLE pulsar.dead_letters")
    assert (letter.id, letter.key, letter.properties) == (bad.id, "k", {"a": "b"})
    assert dead_letters(sql) == [("bad", 1, f"skipped by {role}: no good")]
    assert source.remaining(sql) == ["next"]

    assert sql.call("redrive", "s") == 1
    assert texts(source.take(sql)) == ["bad"]


def test_the_runbook_shows_the_failing_message_and_counts_no_attempt(db, topic):
    runbook = (CHECKOUT / "docs/operations.md").read_text()
    (look,) = re.findall(r"```sql\n([^`]*read_topic[^`]*)```", runbook)
    sql, source = db.connect(new_role(db, "app")), Source(topic, "billing")
    sql.call("create_subscription", "billing", topic.name, max_attempts=2)
    topic.publish([*keyed("bad"), Outgoing(b"other", key="other"), *keyed("next")])
    give_back(sql, source)
    for _ in range(3):
        assert [text for *_, text in sql.rows(look)] == ["bad", "next"]

    (found,) = sql.column("SELECT id FROM pulsar.read_topic(%s, max_messages => 1)", topic.name)
    sql.call("skip", "billing", found)
    assert [letter[:2] for letter in dead_letters(sql)] == [("bad", 1)]
    assert sorted(source.remaining(sql)) == ["next", "other"]


def test_what_counts_as_failing(db, sql, source):
    source.topic.publish(["applied", "leased", "rolled back"])
    source.take(sql)
    assert sql.row(FAILING) == (None, None)
    sql.execute("SELECT pulsar.txn_receive(%s, 1, '1min', lease => '1h')", source.subscription)
    with sql.transaction(rollback=True):
        (message,) = sql.receive(source.subscription)
        assert sql.row(FAILING) == (None, None)
    wait_until(lambda: sql.row(FAILING) == (message.id, None), "the attempt to end")
    with sql.transaction():
        sql.ack(*sql.receive(source.subscription))
        assert sql.row(FAILING) == (message.id, None)
    assert sql.row(FAILING) == (None, None)


@pytest.mark.both_modes
@pytest.mark.parametrize("failure", ["RAISE 'no good'", "INSERT INTO checked VALUES (1), (1)"])
def test_one_that_a_consumer_keeps_retrying(sql, new_source, failure):
    """The second kind fails at commit, when it has been claimed."""
    source = new_source(retry_delay="0")
    sql.execute("CREATE TABLE checked (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    define_handler(sql, f"IF body = 'bad' THEN {failure}; END IF;")
    source.topic.publish(keyed("before", "bad", "after"), batch_size=3)
    sql.call("create_consumer", source.subscription, "handle")
    wait_for(sql, "failing_id IS NOT NULL AND received > 10")
    assert skip_failing(sql, source).failing_key == "k"
    assert applied(sql, source) == ["before", "after"]
    assert [letter[0] for letter in dead_letters(sql)] == ["bad"]
    wait_for(sql, "state = 'running' AND last_error IS NULL AND failing_id IS NULL")


@pytest.mark.both_modes
def test_one_that_a_sink_keeps_retrying(sql, new_source):
    source = new_source(retry_delay="0")
    sql.execute("CREATE TABLE t (id integer PRIMARY KEY, n integer CHECK (n > 0))")
    source.topic.publish([row("k", id=1, n=-1), row("k", id=2, n=2), row(id=3, n=3)])
    sql.call("create_sink", source.subscription, "t", "upsert")
    assert skip_failing(sql, source).failing_key == "k"
    wait_for_rows(sql, [(2, 2), (3, 3)])
    source.wait_until_empty()


def test_a_message_is_applied_or_skipped_but_not_both(db, sql, source):
    source.topic.publish(["loses", "wins", "rolls back"])
    worker = db.connect()
    with expect.raises(expect.TRANSACTION_CONFLICT), worker.transaction():
        (message,) = worker.receive(source.subscription)
        sql.call("skip", source.subscription, message.id)
        worker.ack(message)

    def skip_while_claimed(pool, *, rollback):
        waiting = "SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event_type = 'Extension'"
        with worker.transaction(rollback=rollback):
            (message,) = worker.receive(source.subscription)
            worker.ack(message)
            skipping = pool.submit(sql.call, "skip", source.subscription, message.id)
            watcher = db.connect()
            wait_until(lambda: watcher.rows(waiting, sql.pid), "skip to wait")
        skipping.result()

    with ThreadPoolExecutor() as pool:
        with expect.raises(expect.TRANSACTION_CONFLICT):
            skip_while_claimed(pool, rollback=False)
        skip_while_claimed(pool, rollback=True)
    assert sorted(letter[0] for letter in dead_letters(sql)) == ["loses", "rolls back"]
    assert source.remaining(sql) == []


@pytest.mark.both_modes
def test_parked_messages(sql, source, parked):  # noqa: F811
    """The first is in the relay's queue too, and the others only in their table."""
    assert sql.row(FAILING) == (parked.id, "bad")
    *entry, index, published = parked.id.split(":")
    seventh = ":".join([*entry, str(int(index) + 7), published])
    sql.call("skip", source.subscription, seventh)
    wait_for(sql, f"parked = {SOME - 1} AND unacknowledged = {SOME - 1}")
    sql.call("skip", source.subscription, parked.id)
    assert sorted(letter[:2] for letter in dead_letters(sql)) == [("0", 1), ("7", 0)]
    assert everything(sql, source) == [n for n in numbered(SOME) if n not in ("0", "7")]


def test_a_redriven_letter_that_fails_again(sql, source):
    source.topic.publish(keyed("bad"))
    give_back(sql, source)
    skip_failing(sql, source)
    for _ in range(2):
        assert sql.call("redrive", source.subscription) == 1
        (again,) = give_back(sql, source)
        assert skip_failing(sql, source).failing_id == again.id
        wait_for(sql, "dead_letters = 1 AND redriven = 0 AND unacknowledged = 0")
    wait_until(lambda: sql.value("SELECT count(*) FROM pulsar.inbox") == 1, "the claims to go")
    assert source.remaining(sql) == []


def test_during_a_pause(db, sql, source):
    source.topic.publish(keyed("bad", "next"))
    give_back(sql, source)
    sql.call("pause")
    source.wait_until_unattended()
    skip_failing(sql, source)
    assert sql.row(FAILING) == (None, None)
    db.restart_relay()
    sql.call("resume")
    assert source.remaining(sql) == ["next"]


@pytest.mark.both_modes
@pytest.mark.private_cluster({"pulsar.max_message_size": "1MB"})
def test_unreadable_entries(db, sql, source):
    """One is too large once it is inflated, and two once their chunks are joined."""
    topic = source.topic
    topic.publish([Outgoing(bytes(2 << 20), key="inflated")], compression="LZ4")
    options = {"chunking_enabled": True, "batching_enabled": False}
    with closing(topic.judge.client.create_producer(topic.name, **options)) as producer:
        for _ in range(2):
            producer.send(bytes(6 << 20), partition_key="chunked")
    topic.publish(["readable"])
    assert texts(source.take(sql)) == ["readable"]

    first = skip_failing(sql, source)
    assert first.failing_key == "inflated"
    assert "cannot be received" in first.last_error
    assert first.lag.total_seconds() > 0
    second = wait_for(sql, f"failing_id <> '{first.failing_id}'")
    sql.call("skip", source.subscription, second.failing_id)
    third = wait_for(sql, f"failing_id NOT IN ('{first.failing_id}', '{second.failing_id}')")

    # The broker sends this one again before it hears of the skip.
    with sql.transaction():
        sql.call("skip", source.subscription, third.failing_id)
        db.connect().call("pause")
    db.restart_relay()
    sql.call("resume")
    source.wait_until_empty()
    wait_for(sql, "last_error IS NULL AND failing_id IS NULL AND lag = '0' AND backlog = 0")
    assert [letter[0] for letter in dead_letters(sql)] == [None] * 3

    with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
        sql.call("redrive", source.subscription, first.failing_id)
    assert sql.call("redrive", source.subscription) == 0
    assert sql.warnings == [expect.NOT_IN_PREREQUISITE_STATE]
    assert sql.call("drop_dead_letters", source.subscription) == 3


@pytest.mark.private_cluster
def test_a_claim_on_one_member_does_not_skip_an_entry_that_turns_unreadable(cluster, sql, source):
    large = [Outgoing(bytes(1 << 20)), Outgoing(bytes(1 << 20))]
    source.topic.publish(large, batch_size=2, compression="LZ4")
    source.take(sql)
    cluster.configure({"pulsar.max_message_size": "1MB"})
    wait_for(sql, "last_error LIKE '%cannot be received%'")
    assert source.backlog() == 1
    cluster.configure({"pulsar.max_message_size": "8MB"})
    assert len(source.remaining(sql)) == 1


@pytest.mark.both_modes
def test_dropping_dead_letters(db, sql, new_source):
    source, other = new_source(), new_source()
    for each in (source, other):
        each.topic.publish(numbered(4))
        messages = give_back(sql, each, 4)
        for message in messages:
            sql.call("skip", each.subscription, message.id)

    name = other.subscription
    with sql.transaction(rollback=True):
        assert sql.call("drop_dead_letters", name) == 4
    assert sql.call("drop_dead_letters", source.subscription, messages[0].id) == 0
    assert [sql.call("drop_dead_letters", name, id=messages[0].id) for _ in range(2)] == [1, 0]
    with expect.raises(expect.NULL_VALUE_NOT_ALLOWED):
        sql.call("drop_dead_letters", name, None)
    sql.call("redrive", name, messages[1].id)
    assert sql.call("drop_dead_letters", name) == 2
    assert sql.column("SELECT subscription FROM pulsar.dead_letters") == [source.subscription] * 4

    db.restart_relay()
    assert texts(other.take(sql)) == ["1"]
    assert other.remaining(sql) == []


def test_bad_arguments_and_rights(db, sql, new_source):
    source, other = new_source(), new_source()
    source.topic.publish(keyed("applied", "bad"))
    (done,) = source.take(sql)
    (bad,) = give_back(sql, source)
    name = source.subscription
    for arguments, sqlstate in [
        ((name, None), expect.NULL_VALUE_NOT_ALLOWED),
        ((name, "nonsense"), expect.INVALID_PARAMETER_VALUE),
        ((other.subscription, bad.id), expect.INVALID_PARAMETER_VALUE),
        (("missing", bad.id), expect.UNDEFINED_OBJECT),
        ((name, done.id), expect.TRANSACTION_CONFLICT),
        ((name, bad.id + "0"), expect.UNDEFINED_OBJECT),
    ]:
        with expect.raises(sqlstate):
            sql.call("skip", *arguments)

    monitor = db.connect(new_role(db, "monitor", "IN ROLE pg_monitor"))
    assert monitor.row(f"{FAILING} WHERE name = %s", name) == (bad.id, None)
    for function, *arguments in [("skip", bad.id), ("drop_dead_letters",)]:
        with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
            monitor.call(function, name, *arguments)
    stranger = db.connect(new_role(db, "stranger"))
    identity = sql.value("SELECT id FROM pulsar.subscription_catalog WHERE name = %s", name)
    assert stranger.call("subscription_backlog", identity) is None
    assert dead_letters(sql) == []


@pytest.mark.both_modes
def test_a_new_owner_gets_the_messages_and_the_letters(db, topic):
    heir = new_role(db, "heir")
    first = new_role(db, "first", f"IN ROLE {heir}")
    stranger = new_role(db, "stranger")
    sql, source = db.connect(first), Source(topic, "s")
    sql.call("create_subscription", "s", topic.name)
    topic.publish(keyed("dead", "failing", "last"))
    give_back(sql, source)
    skip_failing(sql, source)
    give_back(sql, source)

    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        sql.call("alter_subscription", "s", stranger)
    sql.call("alter_subscription", "s", owner=heir)
    db.connect().execute(f"REVOKE {heir} FROM {first}")
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        sql.poll("s", 1)

    sql = db.connect(heir)
    assert skip_failing(sql, source).owner == heir
    assert sorted(letter[0] for letter in dead_letters(sql)) == ["dead", "failing"]
    assert source.remaining(sql) == ["last"]


def test_a_skipped_message_that_a_seek_replays_can_be_skipped_again(db, sql, new_source):
    source = new_source()
    source.topic.admin.subscribe(source.topic.name, "keeps")
    source.topic.publish(keyed("bad", "next"))
    for _ in range(2):
        sql.call("seek", source.subscription, "-infinity")
        give_back(sql, source)
        skip_failing(sql, source)
        assert texts(source.take(sql)) == ["next"]
        db.wait_for_delivery()
    assert len(dead_letters(sql)) == 1
