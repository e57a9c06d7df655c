"""The figures of the views: lag and backlog, which come from the broker, and the counters."""

import time
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest

from rig.admin import full_name
from rig.frames import Kind
from rig.judge import Outgoing
from rig.waiting import wait_until
from test_compacted import VIEW, fill
from test_consumers import wait_for
from test_parking import parked  # noqa: F401
from test_patterns import Family
from topics import Source, numbered

FIGURES = "SELECT lag, backlog FROM pulsar.subscriptions"
ZERO = timedelta(0)


def now():
    return datetime.now(timezone.utc)


def publish_one(topic, payload="m"):
    """Returns times before and after its publish time, which no other message's lies between."""
    time.sleep(0.005)
    before = now() - timedelta(milliseconds=1)
    topic.publish([payload])
    after = now()
    time.sleep(0.005)
    return before, after


def wait_for_figures(sql, backlog, published):
    """Until lag is the age of the message that was published between these two times."""
    seen = []

    def are_right():
        before, view, after = now(), sql.row(FIGURES), now()
        seen.append(view)
        return (
            view.backlog == backlog
            and view.lag is not None
            and before - published[1] <= view.lag <= after - published[0]
        )

    try:
        wait_until(are_right, "the figures")
    finally:
        print(seen[-3:])


def subscribe(sql, topic, **options):
    sql.call("create_subscription", "s", topic.name, **options)
    return Source(topic, "s")


def pause(sql, source):
    sql.call("pause")
    source.wait_until_unattended()


def limit_dispatch(namespace, policy):
    """To one message in an hour."""
    rate = {"dispatchThrottlingRateInMsg": 1, "dispatchThrottlingRateInByte": -1}
    namespace.set_policy(policy, rate | {"ratePeriodInSecond": 3600})


def drain(sql, source):
    """Takes what the broker lets through, and returns how many that was."""
    taken = len(source.take(sql))
    while True:
        with sql.transaction():
            messages = sql.poll(source.subscription, 100, "1s")
            sql.ack(*messages)
        if not messages:
            return taken
        taken += len(messages)


@pytest.mark.both_modes
def test_a_broker_that_dispatches_slowly(sql, namespace, new_topic):
    limit_dispatch(namespace, "subscriptionDispatchRate")
    topic = new_topic(namespace=namespace)
    times = [publish_one(topic) for _ in range(6)]
    source = subscribe(sql, topic)
    taken = drain(sql, source)

    wait_for_figures(sql, 6 - taken, times[taken])
    assert source.backlog() == 6 - taken
    assert sql.value("SELECT unacknowledged FROM pulsar.subscriptions") == 0
    wait_until(lambda: list(topic.stats()["subscriptions"]) == ["s"], "the reader to leave")


@pytest.mark.parametrize("reader", ["refused", "throttled"])
def test_the_last_fetched_stands_in_for_a_reader(sql, namespace, new_topic, reader):
    limit_dispatch(namespace, "subscriptionDispatchRate" if reader == "refused" else "dispatchRate")
    if reader == "refused":
        namespace.set_policy("maxConsumersPerTopic", 1)
    topic = new_topic(namespace=namespace)
    times = [publish_one(topic) for _ in range(6)]
    taken = drain(sql, subscribe(sql, topic))
    wait_for_figures(sql, 6 - taken, times[taken - 1])


@pytest.mark.both_modes
@pytest.mark.parametrize("kind", ["key_shared", "exclusive"])
def test_a_paused_server(db, sql, new_source, kind):
    source = new_source(partitions=3, type=kind)
    source.topic.publish(numbered(5))
    source.take(sql, 5)
    source.wait_until_empty()
    pause(sql, source)
    wait_for(sql, "state = 'paused' AND lag = '0' AND backlog = 0 AND acknowledged = 5")

    first = publish_one(source.topic, "first")
    source.topic.publish(numbered(20))
    wait_for_figures(sql, 21, first)
    db.restart_relay()
    source.topic.admin.add_partitions(source.topic.name, 4)
    source.topic.judge.publish(f"{source.topic.name}-partition-3", [b"added"])
    wait_for_figures(sql, 22, first)
    assert (source.backlog(), source.stats()["msgOutCounter"]) == (22, 5)
    source.wait_until_unattended()

    sql.row(FIGURES)
    sql.call("resume")
    messages = source.take(sql, 22)
    assert {message.attempt for message in messages} == {1}
    wait_for(sql, "state = 'running' AND lag = '0' AND backlog = 0")


def test_what_another_program_consumes_during_a_pause(sql, judge, topic):
    source = subscribe(sql, topic, broker_name="judge", type="failover")
    source.subscription = "judge"
    pause(sql, source)
    times = [publish_one(topic, payload) for payload in "abc"]
    with judge.subscribe(topic.name, "Failover") as other:
        other.acknowledge(other.receive())
        wait_for_figures(sql, 2, times[1])
        topic.publish(["d"])
        assert [other.receive().data() for _ in range(3)] == [b"b", b"c", b"d"]


def test_a_pattern(broker, judge, db, sql):
    family = Family(broker.admin, judge)
    family.subscribe(sql)
    wait_for(sql, "lag = '0' AND backlog = 0")
    first = publish_one(family["a"])
    family.create("b", 2).publish(numbered(4))
    wait_for_figures(sql, 5, first)

    sql.call("pause")
    db.restart_relay()
    family["a"].publish(["later"])
    wait_for_figures(sql, 6, first)
    sql.call("resume")
    with sql.transaction():
        skipped, *others = sql.receive("s", 6)
        sql.call("skip", "s", skipped.id)
        sql.ack(*others)
    assert sql.row("SELECT id, topic FROM pulsar.dead_letters") == (skipped.id, skipped.topic)
    wait_for(sql, "lag = '0' AND backlog = 0")


def test_what_was_compacted_away_makes_no_lag(broker, sql, topic):
    broker.admin.create_topic(topic.name)
    wait_until(lambda: broker.admin.has_loaded(topic.name), "the transaction buffer")
    topic.name = full_name(topic.name)
    fill(topic)
    sql.call("subscribe", "s", topic.name, compacted=True)
    source = Source(topic, "s")
    source.take(sql, len(VIEW))
    wait_for(sql, "lag = '0' AND backlog = 0")
    pause(sql, source)
    wait_for_figures(sql, 1, publish_one(topic))


def test_looking_creates_nothing_that_was_deleted(sql, namespace, new_topic):
    topic = new_topic(namespace=namespace)
    pause(sql, subscribe(sql, topic, start="latest"))
    namespace.unsubscribe(topic.name, "s")
    assert sql.row(FIGURES) == (None, None)
    wait_until(lambda: not topic.stats()["subscriptions"], "no subscription")

    creation = {"allowAutoTopicCreation": True, "topicType": "partitioned"}
    namespace.set_policy("autoTopicCreation", creation | {"defaultNumPartitions": 2})
    namespace.delete(topic.name)
    assert sql.row(FIGURES) == (None, None)
    for listing in ("", "/partitioned"):
        names = topic.admin.request("GET", f"persistent/{namespace.name}{listing}")
        assert topic.name not in names


@pytest.mark.both_modes
def test_what_is_not_waiting_makes_no_lag(db, sql, source):
    """A delayed message holds the broker's position back, behind those that are applied."""
    name = source.topic.name
    sql.send(name, "delayed", deliver_at=now() + timedelta(hours=1))
    sql.call("txn_wait", sql.send(name, "applied"))
    source.take(sql)
    db.wait_for_delivery()
    wait_for(sql, "lag = '0' AND backlog = 1")
    db.restart_relay()
    wait_for(sql, "state = 'running' AND lag = '0' AND backlog = 1")

    pause(sql, source)
    wait_for(sql, "lag = '0' AND backlog = 1")
    wait_for_figures(sql, 2, publish_one(source.topic))


def test_parked_messages_count_during_a_pause(db, sql, source, parked):  # noqa: F811
    pause(sql, source)
    db.restart_relay()
    wait_for_figures(sql, 0, (parked.publish_time, parked.publish_time))


@pytest.mark.private_cluster
def test_where_no_broker_may_be_asked(cluster, link, new_database, new_standby, topic):
    db = new_database()
    db.add_server(link.service_url)
    sql = db.connect()
    subscribe(sql, topic)
    wait_for_figures(sql, 1, publish_one(topic))
    unknown = "SELECT lag, backlog, received, acknowledged FROM pulsar.subscriptions"

    copy = new_database()
    copy.restore(db.dump())
    sql.call("pause")
    standby = db.within(new_standby())
    wait_until(lambda: not link.open_connections(), "the relay to leave")
    before = len(link.frames())
    for each in (copy, standby):
        with closing(each.connect()) as session:
            assert session.row(unknown) == (None,) * 4

    cluster.configure({"pulsar.enabled": "off"})
    db.wait_for_state("disabled")
    assert db.connect().row(unknown) == (None,) * 4
    assert len(link.frames()) == before


def test_many_subscriptions_are_asked_for_together_and_only_when_needed(link, new_database, topic):
    count = 100
    db = new_database()
    db.add_server(link.service_url)
    sql = db.connect()
    topic.publish([Outgoing(b"m")] * 3)
    sql.execute(f"""
        SELECT pulsar.create_subscription('s' || n, '{topic.name}', wait => false)
        FROM generate_series(1, {count}) n""")

    def all_have(condition):
        query = f"SELECT count(*) FROM pulsar.subscriptions WHERE {condition}"
        wait_until(lambda: sql.value(query) == count, condition)

    def asked():
        return len(link.frames(lambda frame: frame.kind == Kind.CONSUMER_STATS))

    all_have("unacknowledged = 3")
    assert asked() == 0
    sql.row(f"{FIGURES} WHERE name = 's7'")
    wait_until(lambda: asked() == 1, "one to be asked for")
    all_have("backlog = 3 AND lag > '0'")

    # Waiting for each in turn would take a second times their number.
    link.freeze()
    sql.execute(f"SET statement_timeout = '{count // 2}s'")
    assert all(row.lag > ZERO for row in sql.rows(FIGURES))
    link.cut_all()
    all_have("backlog IS NULL")
    link.thaw()
    all_have("backlog = 3")

    sql.call("pause")
    topic.publish(["fourth"])
    all_have("state = 'paused' AND backlog = 4 AND lag > '0'")
    wait_until(lambda: not link.open_connections(), "the relay to leave")


def test_figures_that_come_too_late_serve_the_next_query(link, new_database, topic):
    db = new_database()
    db.add_server(link.service_url)
    sql = db.connect()
    subscribe(sql, topic)

    def ask_in_vain():
        late = link.delay(lambda frame: frame.kind == Kind.CONSUMER_STATS_RESPONSE)
        backlog = sql.row(FIGURES).backlog
        late.release()
        return backlog

    assert ask_in_vain() is None
    topic.publish(["behind the late answer"])
    wait_until(lambda: sql.value("SELECT unacknowledged FROM pulsar.subscriptions"), "the message")
    assert ask_in_vain() == 0


def test_a_broker_that_is_down(new_database, unreachable_url):
    db = new_database()
    db.add_server(unreachable_url)
    sql = db.connect()
    sql.call("create_subscription", "s", "t", wait=False)
    assert wait_for(sql, "received = 0")[6:8] == ("connecting", None)
    assert sql.row(FIGURES) == (None, None)
    sql.call("pause")
    assert sql.row(FIGURES) == (None, None)


@pytest.mark.both_modes
def test_the_counters_of_receiving(db, sql, source):
    source.topic.publish(numbered(10), batch_size=4)
    with sql.transaction(rollback=True):
        sql.ack(*sql.receive(source.subscription, 3))
    source.take(sql, 7)
    db.wait_for_delivery()
    counters = "SELECT received, acknowledged FROM pulsar.subscriptions"
    assert sql.row(counters) == (10, 7)

    sql.execute("ALTER SERVER pulsar OPTIONS (compression 'zstd')")
    source.take(sql, 3)
    db.wait_for_delivery()
    assert sql.row(counters) == (13, 10)


@pytest.mark.both_modes
def test_the_counters_of_sending(db, sql, source, topic):
    assert db.wait_for_state("running")[-3:] == (0, 0, ZERO)
    source.topic.publish(["acknowledged"])
    with sql.transaction(rollback=True):
        sql.send(topic.name, "rolled back")
    with sql.transaction():
        messages = sql.receive(source.subscription)
        db.connect().call("pause")
        sql.ack(*messages)
    began = now()
    with sql.transaction():
        sql.send_all(topic.name, ["x" * 1000] * 50)
    committed = now()
    sql.discard(sql.send(topic.name, "discarded"))
    time.sleep(0.2)
    resumed = now()
    sql.call("resume")
    db.wait_for_delivery()
    delivered = now()

    db.restart_relay()
    status = db.status()
    assert status.messages_sent == len(topic.texts()) == 50
    assert 50_000 <= status.bytes_sent < 52_000
    assert resumed - committed <= status.delivery_time / 50 <= delivered - began


def test_a_delayed_message_lags_from_when_it_was_due(sql, source):
    due = (now() + timedelta(seconds=3)).replace(microsecond=0)
    sql.send(source.topic.name, "delayed", deliver_at=due)
    wait_for(sql, "unacknowledged = 1")
    wait_for_figures(sql, 1, (due, due))


def test_a_message_that_is_skipped_during_a_pause_makes_no_lag(db, sql, source):
    first = publish_one(source.topic, "bad")
    with sql.transaction():
        (bad,) = sql.receive(source.subscription)
        sql.call("txn_nack", bad.id, delay="1h")
    pause(sql, source)
    wait_for_figures(sql, 1, first)
    sql.call("skip", source.subscription, bad.id)
    wait_for(sql, "lag = '0'")
