"""Subscriptions to a pattern: which topics they read, and that each message is applied once."""

import json
import uuid
from collections import Counter

import pytest

import expect
from rig.admin import full_name
from rig.judge import Outgoing
from rig.waiting import wait_until
from test_consumers import wait_for
from test_memory import LARGE
from topics import Source, Topic, numbered, texts

quick_pruning = pytest.mark.private_cluster({"pulsar.inbox_retention": "1s"})


class Family:
    """Topics whose names share a prefix, and the subscription "s" to all of them."""

    def __init__(self, admin, judge):
        self.prefix = f"family_{uuid.uuid4().hex[:12]}"
        self.pattern = f"{self.prefix}-*"
        self._admin = admin
        self._judge = judge

    def __getitem__(self, name):
        return Topic(full_name(f"{self.prefix}-{name}"), self._judge, self._admin)

    def create(self, name, partitions=0):
        self._admin.create_topic(self[name].name, partitions)
        return self[name]

    def delete(self, name, *, partitioned=False):
        path = self[name].name.replace("://", "/") + ("/partitions" if partitioned else "")
        self._admin.request("DELETE", f"{path}?force=true")

    def subscribe(self, sql, **options):
        sql.call("subscribe", "s", **{"pattern": self.pattern} | options)

    def wait_until_empty(self, *names):
        for name in names:
            Source(self[name], "s").wait_until_empty()

    def wait_for_matches(self, sql, **partitions):
        wanted = {self[name].name: count for name, count in partitions.items()}
        query = "SELECT topic, partitions FROM pulsar.matched_topics"
        wait_until(lambda: dict(sql.rows(query)) == wanted, f"the matches {partitions}")


@pytest.fixture
def family(broker, judge):
    return Family(broker.admin, judge)


def take(sql, count):
    with sql.transaction():
        messages = sql.receive("s", count)
        sql.ack(*messages)
    return messages


def origins(messages):
    return Counter((m.topic.rsplit("-", 1)[1], m.partition, m.payload.decode()) for m in messages)


def assert_nothing_else(sql, topic):
    topic.publish(["last"])
    assert texts(take(sql, 1)) == ["last"]
    assert sql.poll("s", 10) == []


def keyed(key, payloads):
    return [Outgoing(payload.encode(), key=key) for payload in payloads]


@pytest.mark.both_modes
def test_an_ordinary_role_reads_topics_that_exist_appear_and_grow(db, sql, family, topic):
    role = f"tenant_{db.name}"
    sql.execute(f"CREATE ROLE {role}; GRANT USAGE ON FOREIGN SERVER pulsar TO {role}")
    sql.execute(f"SET ROLE {role}")
    topic.publish(["no match"])
    family["a"].publish(["old"])
    wide = family.create("b", 2)
    family.subscribe(sql)
    assert sql.value("SELECT topic FROM pulsar.subscriptions") == full_name(family.pattern)

    sql.send(family["c"].name, "new")
    wide.admin.add_partitions(wide.name, 3)
    for partition in range(3):
        sql.send(f"{wide.name}-partition-{partition}", "wide")
    assert origins(take(sql, 5)) == Counter(
        [("a", None, "old"), ("c", None, "new"), *(("b", n, "wide") for n in range(3))]
    )
    family.wait_until_empty("a", "b", "c")
    family.wait_for_matches(sql, a=1, b=3, c=1)
    assert_nothing_else(sql, family["a"])

    sql.execute(f"RESET ROLE; CREATE ROLE other_{role}; SET ROLE other_{role}")
    assert sql.rows("TABLE pulsar.matched_topics") == []


@pytest.mark.parametrize("wait", [True, False])
def test_latest_applies_only_to_the_topics_that_were_there(db, sql, family, wait):
    family["a"].publish(["before"])
    family.subscribe(sql, start="latest", wait=wait)
    wait_for(sql, "state = 'running'")
    family.wait_for_matches(sql, a=1)
    sql.call("pause")
    db.restart_relay()
    family["a"].publish(["after"])
    family["b"].publish(["first"])
    sql.call("resume")
    assert origins(take(sql, 2)) == Counter([("a", None, "after"), ("b", None, "first")])
    assert_nothing_else(sql, family["a"])


def test_latest_with_no_topic_yet_misses_nothing(db, sql, family):
    with sql.transaction():
        family.subscribe(sql, start="latest")
        with expect.raises(expect.NOT_IN_PREREQUISITE_STATE), sql.transaction():
            sql.poll("s", 1)
        sql.call("pause")
    db.restart_relay()
    family["a"].publish(["first"])
    sql.call("resume")
    assert texts(take(sql, 1)) == ["first"]


def test_only_allowed_topics_match_and_no_witness_topic(broker, new_database, namespace, judge):
    db = new_database()
    db.add_server(broker.service_url, namespace=namespace.name, witness_topic="ours")
    db.add_server(broker.service_url, "second", namespace=namespace.name, witness_topic="theirs")
    db.add_server(broker.service_url, "third", namespace=namespace.name)
    sql = db.connect()
    for server in ["pulsar", "second", "third"]:
        sql.call("txn_wait", sql.send("open", server, server=server))
    closed, elsewhere = namespace.topic("shut"), full_name(f"elsewhere_{db.name}")
    judge.publish(closed, [b"shut"])
    judge.publish(elsewhere, [b"elsewhere"])
    sql.execute(f"ALTER SERVER pulsar OPTIONS (topics '[!s]*, {elsewhere}')")
    sql.call("subscribe", "s", pattern=f"*, {elsewhere}*")

    assert sorted(texts(take(sql, 4))) == ["elsewhere", "pulsar", "second", "third"]
    matches = "SELECT topic FROM pulsar.matched_topics"
    assert set(sql.column(matches)) == {namespace.topic("open"), elsewhere}

    sql.execute("ALTER SERVER pulsar OPTIONS (SET topics 'shut')")
    assert texts(take(sql, 1)) == ["shut"]
    assert sql.column(matches) == [closed]

    sql.call("drop_subscription", "s", unsubscribe=True)
    for name in [closed, elsewhere, namespace.topic("open")]:
        wait_until(lambda name=name: "s" not in broker.admin.subscriptions(name), "unsubscribing")


@quick_pruning
@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_a_deleted_topic_stays_deleted_and_may_come_back(broker, sql, family, start):
    family.create("a")
    family.create("b", 2)
    family.create("c")
    family.subscribe(sql, start=start)
    sql.send_all(f"{family['b'].name}-partition-1", ["held", "done"])
    family["c"].publish(["first life"])
    with sql.transaction():
        messages = sql.receive("s", 3)
        sql.ack(*[m for m in messages if m.payload != b"held"])
        sql.call("txn_nack", next(m.id for m in messages if m.payload == b"held"), delay="1h")
    family.wait_until_empty("c")

    sql.call("pause")  # The relay's producer would create its topic again.
    Source(family["c"], "s").wait_until_unattended()
    family.delete("c")
    family["c"].publish(["second life"])
    sql.call("resume")
    assert texts(take(sql, 1)) == ["second life"]

    family.delete("b", partitioned=True)
    family.wait_for_matches(sql, a=1, c=1)
    wait_until(lambda: not sql.rows("TABLE pulsar.inbox"), "the claims to be pruned")
    listed = broker.admin.request("GET", "persistent/public/default")
    assert [name for name in listed if name.startswith(family["b"].name)] == []
    view = wait_for(sql, "state = 'running' AND last_error IS NULL")
    assert view.unacknowledged == 0

    family["b"].publish(["back"])
    assert origins(take(sql, 1)) == {("b", None, "back"): 1}


def test_a_topic_that_refuses_holds_up_no_other(sql, family, judge):
    family.create("a")
    family.subscribe(sql, broker_name="judge")
    with judge.subscribe(family["b"].name, "Exclusive"):
        view = wait_for(sql, "last_error IS NOT NULL")
        assert (view.state, family["b"].name in view.last_error) == ("running", True)
        assert_nothing_else(sql, family["a"])
        family["b"].publish(["at last"])
    assert texts(take(sql, 1)) == ["at last"]
    wait_for(sql, "last_error IS NULL")


def test_dead_letters_keep_their_topic_through_redrive_and_seek(db, sql, family):
    wide = family.create("b", 2)
    family.subscribe(sql, max_attempts=1)
    family["a"].publish(["x", "y"], batch_size=2)
    sql.send(f"{wide.name}-partition-1", "z")
    wanted = Counter([("a", None, "x"), ("a", None, "y"), ("b", 1, "z")])
    with sql.transaction():
        sql.receive("s", 3)
    wait_for(sql, "dead_letters = 3")
    assert origins(sql.rows("TABLE pulsar.dead_letters")) == wanted

    assert sql.call("redrive", "s") == 3
    with sql.transaction():
        assert origins(sql.receive("s", 3)) == wanted
    wait_for(sql, "dead_letters = 3")
    sql.call("seek", "s", "-infinity")
    db.restart_relay()
    assert origins(sql.rows("TABLE pulsar.dead_letters")) == wanted
    assert origins(take(sql, 3)) == wanted

    family.delete("a")
    assert sql.call("redrive", "s") == 3
    assert origins(take(sql, 3)) == wanted
    wait_for(sql, "dead_letters + redriven + unacknowledged = 0")


def test_a_failing_key_is_parked_and_holds_up_only_its_own_topic(db, sql, family):
    family["a"].publish(keyed("k", numbered(1500)), batch_size=100)
    family.create("b")
    family.subscribe(sql)
    wait_for(sql, "unacknowledged = 1500")
    with sql.transaction():
        sql.call("txn_nack", sql.receive("s")[0].id, delay="1h")
    family["b"].publish(keyed("k", ["free"]))
    assert texts(take(sql, 1)) == ["free"]
    wait_for(sql, "parked = 1500")
    family.wait_until_empty("a")

    family.delete("a")
    db.restart_relay()  # Which ends the delay.
    messages = take(sql, 1500)
    assert (texts(messages), {m.topic for m in messages}) == (numbered(1500), {family["a"].name})
    wait_for(sql, "parked = 0")


@pytest.mark.transactional_acks
def test_acknowledgements_in_pulsar_transactions(sql, family, topic):
    for name in "ab":
        family[name].publish([name, name])
    family.subscribe(sql)
    for is_staged in [False, True]:
        with sql.transaction():
            messages = sql.receive("s", 2)
            sql.ack(*messages)
            txn_id = sql.send(topic.name, "both")
            if is_staged:
                sql.call("txn_prepare_commit")
        sql.call("txn_wait", txn_id)
    family.wait_until_empty("a", "b")
    for name in "ab":
        assert topic.admin.transactional_ack_records(family[name].name.split("/")[-1], "s") > 0


def test_a_pattern_is_widened_by_dropping_it_and_keeps_its_claims(sql, family):
    family["a"].publish(["0", "1"])
    family["b"].publish(["2"])
    family.subscribe(sql, pattern=f"{family.prefix}-a*")
    with sql.transaction():
        (message,) = sql.receive("s")
    sql.call("pause")
    Source(family["a"], "s").wait_until_unattended()
    sql.ack(message)
    with sql.transaction():
        sql.call("drop_subscription", "s")
        family.subscribe(sql, wait=False)
    sql.call("resume")
    assert sorted(texts(take(sql, 2))) == ["1", "2"]
    assert_nothing_else(sql, family["a"])


def test_a_name_that_the_database_cannot_hold_keeps_its_ids(broker, new_database, family):
    db = new_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    db.add_server(broker.service_url)
    sql = db.connect()
    family["日本"].publish(["m"])
    family.subscribe(sql)
    with sql.transaction():
        (message,) = sql.receive("s")
    db.restart_relay()
    assert [(m.id, m.topic) for m in take(sql, 1)] == [(message.id, message.topic)]
    assert sql.column("SELECT topic FROM pulsar.matched_topics") == [message.topic]


def test_ids_and_claims_survive_a_dump(db, sql, family, new_database):
    family["b"].publish(["acknowledged", "leased"])
    family.subscribe(sql)
    with sql.transaction():
        acknowledged, leased = sql.receive("s", 2)
    sql.call("pause")
    Source(family["b"], "s").wait_until_unattended()
    sql.ack(acknowledged)
    family["a"].publish(["new"])

    copy = new_database()
    copy.restore(db.dump())
    sql = copy.connect()
    sql.call("take_over")
    sql.call("resume")
    messages = take(sql, 2)
    assert sorted(texts(messages)) == ["leased", "new"]
    assert leased.id in [m.id for m in messages]
    family.wait_until_empty("a", "b")


@pytest.mark.both_modes
def test_each_topic_is_decoded_by_its_own_schema_also_in_a_sink(sql, family):
    sql.execute("""
        CREATE TYPE narrow AS (id integer);
        CREATE TYPE wide AS (name text, id integer);
        CREATE TABLE merged (id integer PRIMARY KEY, name text)""")
    rows = {"a": {"id": 1}, "b": {"name": "two", "id": 2}}
    for name, kind in [("a", "narrow"), ("b", "wide")]:
        sql.call("set_schema", family[name].name, "avro", sql.call("avro_schema", kind))
        send = "SELECT pulsar.txn_send(%s, %s::jsonb)"
        sql.call("txn_wait", sql.value(send, family[name].name, json.dumps(rows[name])))
    family.subscribe(sql)
    wait_for(sql, "unacknowledged = 2")
    decoded = sql.rows("SELECT topic, pulsar.decode(m) FROM pulsar.txn_receive('s', 2) m")
    assert dict(decoded) == {family[name].name: row for name, row in rows.items()}

    sql.call("create_sink", "s", "merged", mode="upsert")
    wait_until(lambda: sql.rows("TABLE merged ORDER BY 1") == [(1, None), (2, "two")], "the rows")


def test_a_mirror_of_several_tables_is_emptied_by_none(sql, family):
    sql.execute("""
        CREATE TABLE a (id integer PRIMARY KEY, x text, y text);
        CREATE TABLE b (y text, x text, id integer PRIMARY KEY);
        CREATE TABLE merged (LIKE a INCLUDING ALL);
        INSERT INTO a VALUES (1, 'x', 'y');
        INSERT INTO b VALUES ('y', 'x', 2)""")
    for name in "ab":
        family.create(name)
        sql.call("publish_table", name, family[name].name)
    family.subscribe(sql, max_attempts=1)
    sql.call("create_sink", "s", "merged")

    def has_rows(count):
        return sql.rows("TABLE merged ORDER BY 1") == [(n + 1, "x", "y") for n in range(count)]

    wait_until(lambda: has_rows(2), "both snapshots")
    sql.execute(
        "TRUNCATE a; INSERT INTO a VALUES (3, 'x', 'y'); INSERT INTO b VALUES ('y', 'x', 4)"
    )
    wait_for(sql, "dead_letters = 1")
    assert "truncation" in sql.value("SELECT error FROM pulsar.dead_letters")
    wait_until(lambda: has_rows(4), "the later rows")


@pytest.mark.both_modes
@pytest.mark.private_cluster({"pulsar.inbox_retention": "1s"})
def test_a_consumer_applies_each_message_once_through_crashes(cluster, db, sql, family, topic):
    sql.execute(f"""
        CREATE TABLE applied (n serial, topic text, body text);
        CREATE PROCEDURE handle(m pulsar.message) LANGUAGE sql AS $$
            INSERT INTO applied (topic, body) VALUES (m.topic, pulsar.as_text(m.payload));
            SELECT pulsar.txn_send('{topic.name}', m.topic || ' ' || pulsar.as_text(m.payload))
        $$""")
    family.subscribe(sql, start="latest")
    sql.call("create_consumer", "s", "handle", workers=2, batch_size=7)

    # Each new topic is listed before the earlier ones, and each crash comes amid its messages.
    names = [str(n) for n in range(99, 59 if LARGE else 96, -1)]
    for done, name in enumerate(names):
        family[name].publish(keyed("k", numbered(300)), batch_size=20)
        progress = f"SELECT count(*) > {done * 300} FROM applied"
        wait_until(lambda sql=sql, query=progress: sql.value(query), "the new topic")
        if done % 2 == 0:
            cluster.kill()
            cluster.start()
            sql = db.connect()
        else:
            db.restart_relay()

    family.wait_until_empty(*names)
    wanted = {family[name].name: numbered(300) for name in names}
    applied = sql.rows("SELECT topic, array_agg(body ORDER BY n) FROM applied GROUP BY 1")
    assert dict(applied) == wanted
    assert sorted(texts(topic.delivered(db))) == sorted(
        f"{name} {body}" for name, bodies in wanted.items() for body in bodies
    )


def test_many_partitions(sql, family):
    """With PG_PULSAR_LARGE=1, more than are opened at once."""
    count = 300 if LARGE else 6
    wide = family.create("a", count)
    family.subscribe(sql, wait=False)
    family.wait_for_matches(sql, a=count)
    for partition in range(count):
        sql.send(f"{wide.name}-partition-{partition}", "m")
    assert origins(take(sql, count)) == {("a", n, "m"): 1 for n in range(count)}
