"""Managed consumers share workers."""

import json
import time

import pytest

from correlated import NAMES, add, commit, names
from rig.judge import Outgoing
from rig.waiting import wait_until
from test_consumers import WORKERS, wait_for
from topics import numbered, texts

# The two launchers, the relay and the spare leave four workers of the default eight.
four_workers = pytest.mark.private_cluster(max_worker_processes="8")
one_worker = pytest.mark.private_cluster(max_worker_processes="5")

# PulsarSubscriptionFailed, as release 0.1.0 has it.
ALERTING = """
    SELECT name FROM pulsar.subscriptions
    WHERE state IN ('failed', 'rewound', 'connecting')
       OR CASE state WHEN 'running' THEN coalesce(workers - workers_running, 0) ELSE 0 END > 0
    ORDER BY 1"""

HANG = "PERFORM pg_advisory_xact_lock_shared(1);"
HANGING = f"{WORKERS} AND wait_event = 'advisory'"
SLOW = "PERFORM pg_sleep(0.02);"


def prepare(db, n_roles=1):
    """Returns a session, and roles that are no superusers."""
    roles = [f"{db.name}_{n}" for n in range(n_roles)]
    session = db.connect()
    session.execute(f"""
        ALTER DATABASE {db.name} SET pulsar.handler_timeout = '1h';
        GRANT USAGE ON FOREIGN SERVER pulsar TO PUBLIC;
        GRANT CREATE ON SCHEMA public TO PUBLIC;
        CREATE TABLE applied (
            n bigint GENERATED ALWAYS AS IDENTITY, subscription text, body text, attempt integer,
            pid integer DEFAULT pg_backend_pid(), role name DEFAULT current_user);
        GRANT INSERT ON applied TO PUBLIC""")
    for role in roles:
        session.execute(f"CREATE ROLE {role}")
    return session, roles


def create(session, role, subscriptions, topic, first="", **options):
    """Consumers that run `first`, and then record the message."""
    handler = f"handle_{subscriptions[0]}"
    with session.transaction():
        session.execute(f"""
            SET LOCAL ROLE {role};
            CREATE FUNCTION {handler}(m pulsar.message) RETURNS void LANGUAGE plpgsql AS $$
            DECLARE
                body text := pulsar.as_text(m.payload);
            BEGIN
                {first}
                INSERT INTO applied (subscription, body, attempt)
                VALUES (m.subscription, body, m.attempt);
            END $$""")
        for name in subscriptions:
            broker_name = f"{role}_{name}"
            session.call(
                "create_subscription", name, topic.name, broker_name=broker_name, max_attempts=1
            )
            session.call("create_consumer", name, handler, **options)


def bodies(session, subscription):
    query = "SELECT body FROM applied WHERE subscription = %s ORDER BY n"
    return session.column(query, subscription)


def wait_for_bodies(session, subscription, expected):
    wait_until(lambda: len(bodies(session, subscription)) >= len(expected), subscription)
    assert bodies(session, subscription) == expected


def assert_no_message_was_blamed(session):
    assert session.column("SELECT DISTINCT attempt FROM applied") == [1]
    assert session.rows("TABLE pulsar.dead_letters") == []


def one_key(count):
    return [Outgoing(body.encode(), "key") for body in numbered(count)]


@four_workers
@pytest.mark.both_modes
def test_two_hundred_consumers_of_five_roles(db, topic, new_topic):
    sql, roles = prepare(db, 5)
    echoes = new_topic()
    echo = f"PERFORM pulsar.txn_send('{echoes.name}', m.subscription || ' ' || body);"
    owners = {f"s{n}": roles[n % 5] for n in range(200)}
    for role in roles:
        create(sql, role, [name for name in owners if owners[name] == role], topic, echo)
    wait_until(lambda: not sql.rows(ALERTING), "all to be running")

    topic.publish(numbered(2))
    wait_until(lambda: sql.value("SELECT count(*) FROM applied") >= 400, "the rows")
    assert dict(sql.rows("SELECT DISTINCT subscription, role FROM applied")) == owners
    assert sql.rows("SELECT FROM applied GROUP BY pid HAVING count(DISTINCT role) > 1") == []
    assert sql.value("SELECT count(DISTINCT pid) FROM applied") < 200
    assert sorted(texts(echoes.delivered(db))) == sorted(f"{s} {n}" for s in owners for n in "01")

    def backlog():
        return sum(each["msgBacklog"] for each in topic.stats()["subscriptions"].values())

    wait_until(lambda: backlog() == 0, "every acknowledgement")
    wait_until(lambda: not sql.rows(ALERTING), "no alert, with nearly all of them workerless")
    assert len(sql.column(WORKERS, db.name)) <= 4


@pytest.mark.private_cluster(max_worker_processes="7")
def test_busy_consumers_of_two_databases_take_turns(broker, db, new_database, topic, new_topic):
    """They have two workers. Each would need one for 200 s, and has a batch of 20 s."""
    other = new_database()
    other.add_server(broker.service_url)
    sql, roles = prepare(db, 3)
    elsewhere, (role,) = prepare(other)
    quiet = new_topic()
    create(sql, roles[0], ["a", "b", "c"], topic, SLOW, batch_size=1000, workers=4)
    create(sql, roles[1], ["d"], topic, SLOW, batch_size=1000)
    create(elsewhere, role, ["e"], topic, SLOW, batch_size=1000)
    create(sql, roles[2], ["quiet"], quiet)
    topic.publish(one_key(10_000), batch_size=1000)

    def batches():
        query = "SELECT count(DISTINCT xmin::text) FROM applied WHERE subscription = %s"
        return [sql.value(query, name) for name in "abcd"] + [elsewhere.value(query, "e")]

    wait_until(lambda: min(batches()) >= 1, "a first turn for each")
    quiet.publish(["m"])
    wait_for_bodies(sql, "quiet", ["m"])
    wait_until(lambda: min(batches()) >= 4, "more turns for each")
    assert sql.rows("SELECT FROM pulsar.subscriptions WHERE state <> 'running'") == []
    for session, name in [*((sql, name) for name in "abcd"), (elsewhere, "e")]:
        so_far = bodies(session, name)
        assert so_far == numbered(len(so_far))
        assert len(so_far) < 1000
    assert_no_message_was_blamed(sql)


def test_workers_is_the_most_at_once_and_one_stays(db, topic):
    sql, (role,) = prepare(db)
    sql.execute("SELECT pg_advisory_lock(1)")
    create(sql, role, ["s"], topic, HANG, batch_size=1, workers=3)
    topic.publish(numbered(10))
    wait_until(lambda: len(sql.column(HANGING, db.name)) == 3, "three workers")
    time.sleep(1.5)
    assert (len(sql.column(WORKERS, db.name)), sql.column(ALERTING)) == (3, [])

    sql.execute("SELECT pg_advisory_unlock(1)")
    wait_until(lambda: len(sql.column(WORKERS, db.name)) == 1, "the surplus to exit")
    assert sorted(bodies(sql, "s")) == numbered(10)
    assert sql.value("SELECT workers_running FROM pulsar.subscriptions") == 3


@four_workers
@pytest.mark.parametrize(("hanging", "workers"), [("a", 4), ("abcd", 1)])
def test_hanging_handlers_starve_nobody(cluster, db, topic, new_topic, hanging, workers):
    sql, roles = prepare(db, 2)
    healthy = new_topic()
    sql.execute("SELECT pg_advisory_lock(1)")
    create(sql, roles[0], list(hanging), topic, HANG, batch_size=1, workers=workers)
    create(sql, roles[1], ["healthy"], healthy)
    topic.publish(numbered(5))
    wait_until(lambda: len(sql.column(HANGING, db.name)) == 4, "every worker to hang")

    healthy.publish(["m"])
    wait_for_bodies(sql, "healthy", ["m"])
    assert "was rolled back to free its worker" in cluster.log(0)
    sql.execute("SELECT pg_advisory_unlock(1)")
    for name in hanging:
        wait_until(lambda name=name: sorted(bodies(sql, name)) == numbered(5), name)
    assert_no_message_was_blamed(sql)


@one_worker
def test_the_last_worker_passes_on_at_the_first_timeout(db, topic, new_topic):
    sql, (role,) = prepare(db)
    healthy = new_topic()
    sql.execute(f"ALTER ROLE {role} IN DATABASE {db.name} SET pulsar.handler_timeout = '1s'")
    sql.execute("SELECT pg_advisory_lock(1)")
    create(sql, role, ["hanging"], topic, HANG, batch_size=1000)
    create(sql, role, ["healthy"], healthy)
    topic.publish(numbered(1000), batch_size=1000)
    wait_until(lambda: sql.rows(HANGING, db.name), "the worker to hang")
    healthy.publish(["m"])
    wait_for_bodies(sql, "healthy", ["m"])


@one_worker
def test_the_released_alert_fires_while_messages_lack_a_worker(cluster, db, topic, new_topic):
    sql, roles = prepare(db, 2)
    second = new_topic()
    sql.execute("SELECT pg_advisory_lock(1)")
    create(sql, roles[0], ["holding"], topic, HANG)
    create(sql, roles[1], ["waiting"], second)
    create(sql, roles[1], ["idle"], new_topic())
    topic.publish(["m"])
    wait_until(lambda: sql.rows(HANGING, db.name), "the worker to hang")
    wait_until(lambda: not sql.rows(ALERTING), "no alert")

    second.publish(["m"])
    view = wait_for(sql, "workers_running = 0")
    assert (view.name, view.state) == ("waiting", "running")
    assert "max_worker_processes" in view.last_error
    assert sql.column(ALERTING) == ["waiting"]
    wait_until(lambda: '"waiting" lacks workers' in cluster.log(0), "the log to say so")

    sql.execute("SELECT pg_advisory_unlock(1)")
    wait_for_bodies(sql, "waiting", ["m"])
    assert sql.column(ALERTING) == []


@one_worker
def test_a_handler_that_ends_its_worker_costs_only_its_consumer(db, topic):
    sql, _ = prepare(db)
    kill = "PERFORM pg_terminate_backend(pg_backend_pid()) WHERE body IN ('1', '3');"
    create(sql, "postgres", ["killer"], topic, kill)
    create(sql, "postgres", ["before", "after"], topic)
    topic.publish(numbered(5), batch_size=5)

    def has_ended():
        bereft = sql.column("SELECT name FROM pulsar.subscriptions WHERE last_error ~ 'has exited'")
        assert set(bereft) <= {"killer"}
        return len(sql.rows("TABLE pulsar.dead_letters")) == 2

    wait_until(has_ended, "two dead letters")
    wait_for_bodies(sql, "killer", ["0", "2", "4"])
    for name in "before", "after":
        wait_for_bodies(sql, name, numbered(5))
        batches = "SELECT count(DISTINCT xmin::text) FROM applied WHERE subscription = %s"
        assert sql.value(batches, name) < 5, "it has been made to take its messages singly"


LITTER = """
    IF to_regclass('pg_temp.litter') IS NULL THEN
        CREATE TEMP TABLE litter ();
        PERFORM set_config('work_mem', '77MB', false), set_config('tenant.id', '7', false),
            pg_advisory_lock(7), nextval('counter');
        EXECUTE 'PREPARE litter AS SELECT';
        EXECUTE 'DECLARE litter CURSOR WITH HOLD FOR SELECT';
        body := 'fresh';
    END IF;"""

INSPECT = """
    body := concat_ws(' ',
        to_regclass('pg_temp.litter'), nullif(current_setting('work_mem'), '4MB'),
        nullif(current_setting('tenant.id', true), ''),
        (SELECT min(locktype) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7),
        (SELECT min(name) FROM pg_prepared_statements), (SELECT min(name) FROM pg_cursors));
    BEGIN
        body := body || lastval();
    EXCEPTION WHEN object_not_in_prerequisite_state THEN
    END;
    BEGIN
        LISTEN litter;
        body := body || 'listening';
    EXCEPTION WHEN OTHERS THEN
    END;"""


@one_worker
def test_a_worker_is_reset_between_consumers(db, topic, new_topic):
    sql, (role,) = prepare(db)
    second = new_topic()
    sql.execute(f"CREATE SEQUENCE counter; GRANT ALL ON counter TO {role}")
    create(sql, role, ["littering"], topic, LITTER)
    create(sql, role, ["inspecting"], second, INSPECT)
    second.publish(["m"])
    wait_for_bodies(sql, "inspecting", [""])

    for count in 1, 2:
        topic.publish(["same session"])
        wait_for_bodies(sql, "littering", ["fresh", "same session"][:count])
    second.publish(["m"])
    wait_for_bodies(sql, "inspecting", ["", ""])
    assert sql.value("SELECT count(DISTINCT pid) FROM applied") == 1


def test_a_resumed_consumer_has_its_roles_new_settings(db, topic):
    sql, (role,) = prepare(db)
    create(sql, role, ["resumed", "other"], topic, "body := current_setting('work_mem');")
    sql.call("pause_consumer", "resumed")
    topic.publish(["m"])
    wait_for_bodies(sql, "other", ["4MB"])
    sql.execute(f"ALTER ROLE {role} SET work_mem = '5MB'")
    sql.call("resume_consumer", "resumed")
    wait_for_bodies(sql, "resumed", ["5MB"])


@four_workers
@pytest.mark.parametrize("first", [SLOW, ""], ids=["busy", "idle"])
def test_correlation_ids_take_the_slots_and_give_them_back(db, topic, first):
    sql, roles = prepare(db, 4)
    sql.execute(NAMES)
    for role, name in zip(roles, "abcd", strict=True):
        create(sql, role, [name], topic, first)
    topic.publish(numbered(10_000 if first else 1), batch_size=1000)
    served = "SELECT count(DISTINCT subscription) FROM applied WHERE n > %s"
    wait_until(lambda: sql.value(served, 0) == 4, "all four to be served")

    def has_four_workers():
        """If a slot was taken for a moment, one has made room, and comes back only for work."""
        if len(sql.column(WORKERS, db.name)) == 4:
            return True
        topic.publish(["again"])
        return False

    wait_until(has_four_workers, "four workers")
    for name in "12345":
        add(sql, name, name)
    assert sql.column(WORKERS, db.name) == []

    topic.publish(["more"])
    wait_until(lambda: sql.column(ALERTING) == list("abcd"), "the alert")
    last = sql.value("SELECT max(n) FROM applied") or 0
    commit(sql, "1")
    wait_until(lambda: sql.value(served, last) == 4, "all four to go on, with one worker")
    assert names(db) == ["1"]
    assert_no_message_was_blamed(sql)


@one_worker
@pytest.mark.both_modes
def test_a_snapshot_and_a_sink_get_the_worker_of_a_busy_consumer(db, topic, new_source):
    sql, (role,) = prepare(db)
    create(sql, role, ["busy"], topic, SLOW)
    topic.publish(numbered(10_000), batch_size=1000)
    wait_until(lambda: bodies(sql, "busy"), "it to be busy")

    source = new_source()
    sql.execute("""
        CREATE TABLE original (id integer PRIMARY KEY);
        CREATE TABLE copy (LIKE original INCLUDING ALL);
        INSERT INTO original SELECT generate_series(1, 3)""")
    sql.call("create_sink", source.subscription, "copy")
    sql.call("publish_table", "original", source.topic.name)
    wait_until(lambda: sql.column("TABLE copy ORDER BY 1") == [1, 2, 3], "the copy")
    events = [json.loads(text) for text in source.topic.texts()]
    assert [event["after"]["id"] for event in events if event["op"] == "r"] == [1, 2, 3]
    assert len(bodies(sql, "busy")) < 10_000


def test_a_sink_that_stops_or_is_redefined_has_lost_no_worker(db, sql, source):
    sql.execute("CREATE TABLE a (id integer); CREATE TABLE b (id integer, x text)")
    watcher = db.connect()
    watcher.execute("CREATE TABLE seen (error text); CREATE TABLE stop ()")
    watcher.connection.pgconn.send_query(b"""
        DO $$ BEGIN
            WHILE NOT EXISTS (TABLE stop) LOOP
                INSERT INTO seen SELECT last_error FROM pulsar.subscriptions EXCEPT TABLE seen;
                COMMIT;
                PERFORM pg_sleep(0.002);
            END LOOP;
        END $$""")
    for n in range(1, 4):
        sql.call("create_sink", source.subscription, "a", "append")
        source.topic.publish([json.dumps({"id": n, "x": "y"})])
        wait_for(sql, "state = 'failed'")
        sql.call("create_sink", source.subscription, "b", "append")
        wait_until(lambda n=n: len(sql.rows("TABLE b")) == n, "the row")
    sql.execute("INSERT INTO stop DEFAULT VALUES")
    errors = sql.column("SELECT error FROM seen WHERE error IS NOT NULL")
    assert all('no column "x"' in error for error in errors), errors
