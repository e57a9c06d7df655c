"""Managed consumers."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from threading import Event

import psycopg
import pytest

from rig.judge import Outgoing
from rig.processes import last_lines
from rig.waiting import wait_until
from topics import numbered, texts

SEED = os.environ.get("PG_PULSAR_SEED") or "0"
WORKERS = (
    "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pg_pulsar consumer' AND datname = %s"
)


def define_handler(session, first="", kind="FUNCTION"):
    """It records each message, after running `first`."""
    returns = "RETURNS void" if kind == "FUNCTION" else ""
    session.execute(f"""
        CREATE TABLE IF NOT EXISTS applied (
            n serial, key text, body text, attempt integer, pid integer, role name);
        CREATE OR REPLACE {kind} handle(m pulsar.message) {returns} LANGUAGE plpgsql AS $$
        DECLARE
            body text := pulsar.as_text(m.payload);
        BEGIN
            {first}
            INSERT INTO applied
            VALUES (DEFAULT, m.key, body, m.attempt, pg_backend_pid(), current_user);
        END $$""")


def consume(session, source, payloads, **options):
    """All the payloads are with the relay before the consumer starts, and so make one batch."""
    source.topic.publish(payloads)
    wait_for(session, f"unacknowledged = {len(payloads)}")
    session.call("create_consumer", source.subscription, "handle", **options)


def wait_for(session, condition):
    query = f"SELECT * FROM pulsar.subscriptions WHERE {condition}"
    return wait_until(lambda: session.rows(query), condition)[0]


def applied(session, source):
    source.wait_until_empty()
    return session.column("SELECT body FROM applied ORDER BY n")


def dead_letters(session):
    return session.rows("SELECT pulsar.as_text(payload), attempts, error FROM pulsar.dead_letters")


@pytest.mark.parametrize("kind", ["FUNCTION", "PROCEDURE"])
@pytest.mark.both_modes
def test_a_handler_applies_and_sends_in_one_transaction(db, sql, source, topic, kind):
    send = f"PERFORM pulsar.txn_send('{topic.name}', body), pulsar.txn_commit();"
    define_handler(sql, send, kind)
    consume(sql, source, numbered(25), batch_size=10)
    assert applied(sql, source) == numbered(25)
    assert sql.value("SELECT count(DISTINCT xmin::text) FROM applied") == 3
    assert texts(topic.delivered(db)) == numbered(25)
    view = wait_for(sql, "unacknowledged = 0")
    assert (view.state, view.workers_running, view.last_error) == ("running", 1, None)
    assert not view.lag


@pytest.mark.both_modes
def test_several_workers_keep_each_keys_order(sql, new_source):
    source = new_source(3, retry_delay="1ms")
    define_handler(sql, "PERFORM pg_sleep(random() / 500), 1 / (random() < 0.95)::integer;")
    messages = [Outgoing(str(n).encode(), f"key {n // 3 % 20}") for n in range(600)]
    consume(sql, source, messages, batch_size=5, workers=4)
    assert sorted(applied(sql, source)) == sorted(numbered(600))
    for bodies in sql.column(
        "SELECT array_agg(body::integer ORDER BY n) FROM applied GROUP BY key"
    ):
        assert bodies == sorted(bodies)
    assert sql.value("SELECT count(DISTINCT pid) FROM applied") > 1


FAILURES = {
    "an error": ("RAISE 'no good';", "no good"),
    "a deferred constraint": ("INSERT INTO children VALUES (1);", "violates foreign key"),
    "a hang": ("PERFORM pg_sleep(3600);", "timeout"),
    "a hang at commit": ("INSERT INTO sleepers VALUES (1);", "timeout"),
    "txn_abort": ("PERFORM pulsar.txn_send('t', 'm'), pulsar.txn_abort();", "txn_abort"),
    "txn_abort at commit": ("INSERT INTO aborters VALUES (1);", "txn_abort"),
    "txn_nack": ("PERFORM pulsar.txn_nack(m.id, reason => 'not now');", "not now"),
    "a commit": ("COMMIT;", "invalid transaction termination"),
    "another role": ("SET ROLE pg_monitor;", 'cannot set parameter "role"'),
}


@pytest.mark.parametrize(("failure", "words"), FAILURES.values(), ids=list(FAILURES))
def test_one_bad_message_costs_only_itself(db, sql, new_source, failure, words):
    source = new_source(max_attempts=1)
    size = 4 if words == "timeout" else 100
    sql.execute(f"""
        ALTER DATABASE {db.name} SET pulsar.handler_timeout = '{1 if size == 4 else 60}s';
        CREATE TABLE parents (id integer PRIMARY KEY);
        CREATE TABLE children (parent integer REFERENCES parents INITIALLY DEFERRED);
        CREATE TABLE sleepers (n integer);
        CREATE FUNCTION sleep() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(3600); END';
        CREATE CONSTRAINT TRIGGER sleep AFTER INSERT ON sleepers INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION sleep();
        CREATE TABLE aborters (n integer);
        CREATE FUNCTION abort() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pulsar.txn_abort(); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER abort AFTER INSERT ON aborters INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION abort()""")
    define_handler(sql, f"IF body = '2' THEN {failure} END IF;", "PROCEDURE")
    consume(sql, source, numbered(size))

    assert applied(sql, source) == [body for body in numbered(size) if body != "2"]
    assert sql.column("SELECT DISTINCT attempt FROM applied") == [1]
    ((body, attempts, error),) = dead_letters(sql)
    assert (body, attempts, words in error) == ("2", 1, True), error
    assert sql.column("SELECT DISTINCT pid FROM applied") == sql.column(WORKERS, db.name)


def test_what_only_the_batch_causes_is_no_messages_fault(sql, new_source):
    source = new_source(max_attempts=1)
    define_handler(sql, "CREATE TEMP TABLE scratch () ON COMMIT DROP;")
    consume(sql, source, numbered(5))
    assert applied(sql, source) == numbered(5)


def test_a_handler_that_receives_does_not_get_its_batch_again(sql, source):
    define_handler(sql, "ASSERT NOT EXISTS (SELECT FROM pulsar.txn_receive(m.subscription));")
    consume(sql, source, numbered(5))
    assert applied(sql, source) == numbered(5)
    assert sql.column("SELECT DISTINCT attempt FROM applied") == [1]


def test_a_message_that_ends_its_worker_becomes_a_dead_letter(sql, new_source):
    source = new_source(max_attempts=1)
    define_handler(sql, "PERFORM pg_terminate_backend(pg_backend_pid()) WHERE body = '2';")
    consume(sql, source, numbered(5))
    assert applied(sql, source) == ["0", "1", "3", "4"]
    assert [body for body, _, _ in dead_letters(sql)] == ["2"]


def test_a_failing_message_holds_up_its_key_alone(cluster, sql, new_source):
    source = new_source(retry_delay="10ms")
    position = cluster.log_position()
    define_handler(sql, "IF body = 'a1' THEN RAISE 'not yet'; END IF;")
    bodies = ["a0", "a1", "b0", "a2", "b1"]
    consume(sql, source, [Outgoing(body.encode(), body[0]) for body in bodies])
    wait_for(sql, "last_error = 'not yet' AND unacknowledged = 2 AND lag > '200ms'")
    assert sql.column("SELECT body FROM applied ORDER BY n") == ["a0", "b0", "b1"]

    define_handler(sql)
    assert applied(sql, source) == ["a0", "b0", "b1", "a1", "a2"]
    assert sql.column("SELECT body FROM applied WHERE attempt > 1") == ["a1"]
    assert cluster.log(position).count(f'"{source.subscription}" failed on message') == 1


@pytest.mark.both_modes
def test_an_always_failing_handler_makes_one_dead_letter_and_redrive_applies_it(sql, new_source):
    source = new_source(max_attempts=3, retry_delay="1ms")
    define_handler(sql, "RAISE 'attempt %', m.attempt;")
    consume(sql, source, ["m"])
    assert applied(sql, source) == []
    assert dead_letters(sql) == [("m", 3, "attempt 3")]

    define_handler(sql)
    assert sql.call("redrive", source.subscription) == 1
    wait_until(lambda: sql.rows("TABLE applied"), "the letter to be applied")
    source.topic.publish(["next"])
    assert applied(sql, source) == ["m", "next"]
    assert (dead_letters(sql), sql.call("redrive", source.subscription)) == ([], 0)


def test_a_terminated_worker_uses_up_no_attempt(db, sql, new_source):
    source = new_source(max_attempts=1)
    define_handler(sql, "PERFORM pg_advisory_xact_lock(1);")
    sql.execute("SELECT pg_advisory_lock(1)")
    consume(sql, source, numbered(3))
    (pid,) = wait_until(lambda: sql.column(f"{WORKERS} AND wait_event = 'advisory'", db.name), "it")
    sql.execute("SELECT pg_terminate_backend(%s, 60000), pg_advisory_unlock(1)", pid)
    assert applied(sql, source) == numbered(3)


def test_it_runs_as_its_creator_with_that_search_path(db, sql, new_topic):
    topic = new_topic()
    sql.execute(f"""
        CREATE ROLE {db.name} NOLOGIN;
        GRANT USAGE ON FOREIGN SERVER pulsar TO {db.name};
        CREATE SCHEMA shop AUTHORIZATION {db.name};
        SET ROLE {db.name};
        SET search_path = shop""")
    define_handler(sql)
    sql.call("create_subscription", "s", topic.name)
    sql.call("create_consumer", "s", "handle")
    topic.publish(["m"])
    assert wait_until(lambda: sql.column("SELECT role FROM applied"), "a row") == [db.name]


@pytest.mark.parametrize("dropped", ["handler", "role"])
def test_what_is_dropped_shows_and_starts_no_worker(cluster, db, sql, source, dropped):
    define_handler(sql)
    sql.execute(f"CREATE ROLE {db.name} SUPERUSER; SET ROLE {db.name}")
    consume(sql, source, ["before"])
    assert applied(sql, source) == ["before"]
    sql.execute("RESET ROLE")

    position = cluster.log_position()
    sql.execute("DROP FUNCTION handle" if dropped == "handler" else f"DROP ROLE {db.name}")
    source.topic.publish(["after"])
    view = wait_for(sql, "workers_running = 0 AND unacknowledged = 1")
    assert (view.state, "does not exist" in view.last_error) == ("failed", True)
    for _ in range(10):
        sql.execute("SELECT pg_sleep(0.25)")
        assert sql.value("SELECT workers_running FROM pulsar.subscriptions") == 0
    assert cluster.log(position).count(f'"{source.subscription}" lacks workers') == 1

    define_handler(sql)
    if dropped == "role":
        sql.call("create_consumer", source.subscription, "handle")
    assert applied(sql, source) == ["before", "after"]
    assert sql.column("SELECT DISTINCT attempt FROM applied") == [1]


def test_an_idle_worker_never_wakes_and_holds_nothing(db, sql, source):
    define_handler(sql)
    consume(sql, source, ["m"])
    applied(sql, source)
    idle = (
        f"{WORKERS} AND state = 'idle' AND backend_xmin IS NULL AND wait_event_type = 'Extension'"
    )

    def sleeps_through_a_second():
        (pid,) = wait_until(lambda: sql.column(idle, db.name), "an idle worker")
        before = Path(f"/proc/{pid}/schedstat").read_text()
        sql.execute("SELECT pg_sleep(1)")
        return Path(f"/proc/{pid}/schedstat").read_text() == before

    wait_until(sleeps_through_a_second, "a second in which the worker does not run")
    assert sql.rows(f"SELECT FROM pg_locks WHERE pid IN ({WORKERS})", db.name) == []


@pytest.mark.private_cluster
def test_a_pause_lasts_across_a_restart_and_so_does_the_consumer(cluster, db, sql, source):
    define_handler(sql)
    consume(sql, source, ["before"])
    applied(sql, source)
    sql.call("pause_consumer", source.subscription)
    source.topic.publish(["paused"])
    cluster.restart()
    sql = db.connect()
    wait_for(sql, "state = 'paused' AND unacknowledged = 1 AND workers_running = 0")

    sql.call("resume_consumer", source.subscription)
    assert applied(sql, source) == ["before", "paused"]
    cluster.kill()
    source.topic.publish(["down"])
    cluster.start()
    source.wait_until_empty()
    sql = db.connect()
    assert applied(sql, source) == ["before", "paused", "down"]

    sql.call("drop_consumer", source.subscription)
    wait_until(lambda: not sql.column(WORKERS, db.name), "the worker to exit")


@pytest.mark.private_cluster
def test_it_follows_a_failover(cluster, new_standby, db, sql, source):
    define_handler(sql)
    consume(sql, source, ["before"])
    applied(sql, source)
    standby = new_standby()
    survivor = db.within(standby).connect()
    assert survivor.value("SELECT state FROM pulsar.subscriptions") == "waiting"
    cluster.kill()
    source.topic.publish(["after"])
    standby.promote()
    assert applied(survivor, source) == ["before", "after"]


def test_its_database_can_be_dropped(db, sql, source):
    define_handler(sql)
    with sql.transaction():
        sql.execute("LOCK applied")
        consume(db.connect(), source, numbered(2), batch_size=1, workers=2)
        watcher = db.connect()
        wait_until(lambda: len(watcher.column(WORKERS, db.name)) == 2, "the workers")
    db.drop(force=False)


@pytest.mark.private_cluster({"max_worker_processes": "4", "max_logical_replication_workers": "0"})
def test_too_few_worker_slots_show_and_starve_no_relay(broker, new_database, sql, source):
    define_handler(sql, "PERFORM pg_advisory_xact_lock(1);")
    sql.execute("SELECT pg_advisory_lock(1)")
    consume(sql, source, numbered(2), batch_size=1, workers=5)
    wait_for(sql, "workers_running = 1 AND last_error LIKE 'max_worker_processes%'")
    step = sql.row("SELECT * FROM pulsar.check_server() WHERE NOT ok")
    assert (step.step, "max_worker_processes" in step.hint) == ("workers", True)

    other = new_database()
    other.add_server(broker.service_url)
    other.wait_for_state("running")
    sql.execute("SELECT pg_advisory_unlock(1)")
    assert applied(sql, source) == numbered(2)


MIRROR = """
    CREATE TABLE original (a integer, b text, value integer, filler text, PRIMARY KEY (a, b));
    CREATE TABLE mirror (LIKE original INCLUDING ALL);
    CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON original
    FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('{topic}');

    -- No upsert: a change that is lost, repeated or out of order becomes a dead letter.
    CREATE FUNCTION handle(m pulsar.message) RETURNS void LANGUAGE plpgsql AS $$
    DECLARE
        change jsonb := pulsar.as_jsonb(m.payload);
        old mirror;
    BEGIN
        IF change ->> 'op' <> 'c' THEN
            old := jsonb_populate_record(old, change -> 'before');
            DELETE FROM mirror WHERE (a, b) = (old.a, old.b) AND mirror = old
            RETURNING * INTO STRICT old;
        END IF;
        IF change ->> 'op' <> 'd' THEN
            INSERT INTO mirror SELECT * FROM jsonb_populate_record(NULL::mirror, change -> 'after');
        END IF;
    END $$
"""

CHANGES = [
    "INSERT INTO original SELECT %s, 'x', %s, string_agg(md5(n::text), '')"
    " FROM generate_series(1, 100) n",
    "INSERT INTO original VALUES (%s, 'y', %s, NULL)",
    "UPDATE original SET value = value + 1 WHERE a IN (%s, %s)",
    "UPDATE original SET a = %s WHERE a = %s",
    "DELETE FROM original WHERE a = %s AND value <> %s",
]


def change_at_random(db, seed, stop):
    dice = random.Random(f"{SEED} {seed}")
    while not stop.wait(0.01):
        # A change may collide with another, and a kill ends the connection.
        with suppress(psycopg.OperationalError), closing(db.connect()) as session:
            session.execute("SET log_min_messages = fatal")  # Collisions would drown the log.
            while not stop.wait(0.005):
                rollback = dice.random() < 0.1
                with suppress(psycopg.IntegrityError), session.transaction(rollback=rollback):
                    for _ in range(dice.randint(1, 3)):
                        session.execute(dice.choice(CHANGES), *dice.choices(range(30), k=2))


@pytest.mark.timeout(600)
@pytest.mark.private_broker
@pytest.mark.private_cluster({"fsync": "on"})
def test_a_mirror_equals_its_source_through_kills(broker, cluster, db, sql, new_source):
    source = new_source(3, max_attempts=1)
    partitions = source.topic.partitions()
    sql.execute(MIRROR.format(topic=source.topic.name))
    sql.call("create_consumer", source.subscription, "handle", batch_size=10, workers=3)

    def worker_pid():
        """Returns one once the mirror has changed again."""
        session = db.connect()
        newest = "SELECT coalesce(max(xmin::text::bigint), 0) FROM mirror"
        before = session.value(newest)
        try:
            wait_until(lambda: session.value(newest) > before, "the consumer to commit")
        except TimeoutError as error:
            views = ["status", "subscriptions", "backlog LIMIT 3"]
            state = [session.rows(f"TABLE pulsar.{view}") for view in views]
            raise TimeoutError(f"{error}\n{state}\n{last_lines(broker.log())}") from None
        return session.column(WORKERS, db.name)[0]

    def restart_broker(_):
        """It replays one partition at a time, which is slow on a busy machine."""
        broker.kill()
        broker.start()
        for partition in partitions:
            wait_until(partial(broker.admin.has_loaded, partition), f"{partition} to load")

    kills = [
        lambda pid: cluster.kill_process(pid),
        restart_broker,
        lambda _: cluster.kill_process(db.relay_pid()),
        lambda pid: os.kill(pid, signal.SIGTERM),
        lambda _: (cluster.kill(), cluster.start()),
    ]
    stop = Event()
    with ThreadPoolExecutor() as threads:
        writers = [threads.submit(change_at_random, db, number, stop) for number in range(2)]
        try:
            for kill in kills:
                kill(worker_pid())
            worker_pid()
        finally:
            stop.set()
    for writer in writers:
        writer.result()

    db.wait_for_delivery()
    source.wait_until_empty()
    sql = db.connect()
    assert dead_letters(sql) == []
    assert sql.rows("TABLE mirror ORDER BY a, b") == sql.rows("TABLE original ORDER BY a, b") != []
