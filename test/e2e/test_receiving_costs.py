"""What receiving costs does not grow with state that it does not concern.

Where only processor time shows that, two sizes are compared within one run.
PG_PULSAR_LARGE=1 runs these with 2,000 idle subscriptions, and redrives 95,000 letters.
"""

import time
from pathlib import Path

import pytest

from rig.waiting import wait_until
from test_consumers import define_handler, wait_for
from test_dead_letters import make_letters
from test_memory import DEADLINE, LARGE
from test_parking import send

IDLE = [200, 2000] if LARGE else [400]
REDRIVEN = 95_000 if LARGE else 5000
OTHERS = 40_000
GENEROUS_RATIO = 3

pytestmark = pytest.mark.timeout(3 * DEADLINE)


def processor_us(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1000


def relay_cost(db, sql, statement, times):
    """Microseconds for one PL/pgSQL statement and its commit, in the best of three rounds."""
    relay, costs = db.relay_pid(), []
    for _ in range(3):
        before = processor_us(relay)
        sql.execute(f"DO $$ BEGIN FOR i IN 1..{times} LOOP {statement}; COMMIT; END LOOP; END $$")
        costs.append((processor_us(relay) - before) / times)
    return min(costs)


def give_back(source, delay):
    return f"""
        PERFORM pulsar.txn_nack(id, '{delay}')
        FROM pulsar.txn_receive('{source.subscription}', wait => '1min')"""


def receive_others(sql, source, then="id"):
    query = f"SELECT count({then}) FROM pulsar.txn_receive(%s, %s, '1s')"
    with sql.transaction():
        left = OTHERS
        while left > 0:
            left -= sql.value(query, source.subscription, left)


def test_a_nack_whose_delay_is_shorter_than_many(db, sql, source):
    send(sql, source, "NULL::text", OTHERS + 1200)
    wait_for(sql, "unacknowledged >= 10000")
    alone = relay_cost(db, sql, give_back(source, "1h"), 200)
    receive_others(sql, source, then="pulsar.txn_nack(id, '2h')")
    beside = relay_cost(db, sql, give_back(source, "1h"), 200)
    print(f"a nack: {alone:.0f} us, and {beside:.0f} us beside {OTHERS} longer delays")
    assert beside < GENEROUS_RATIO * alone


def test_a_nack_that_makes_a_dead_letter(db, sql, new_source):
    source = new_source(max_attempts=2)
    fail_twice = f"{give_back(source, '0')}; COMMIT; {give_back(source, '0')}"
    send(sql, source, "NULL::text", 300)
    alone = relay_cost(db, sql, fail_twice, 100)

    sql.call("create_subscription", source.subscription, source.topic.name, max_attempts=3)
    send(sql, source, "NULL::text", OTHERS)
    receive_others(sql, source)
    beside = relay_cost(db, sql, fail_twice, 100)
    print(f"a dead letter: {alone:.0f} us, and {beside:.0f} us beside {OTHERS} messages")
    wait_for(sql, "dead_letters > 500")
    assert beside < GENEROUS_RATIO * alone


def test_idle_subscriptions(db, sql, source, topic, new_topic):
    """Half of them have a consumer."""

    def costs():
        iteration = f"PERFORM pulsar.txn_receive('{source.subscription}')"
        delivery = f"PERFORM pulsar.txn_send('{topic.name}', 'm'), pulsar.txn_commit()"
        return relay_cost(db, sql, iteration, 1000), relay_cost(db, sql, delivery, 10)

    quiet, alone = new_topic(), costs()
    print("no idle subscriptions: an iteration {:.0f} us, a delivery {:.0f} us".format(*alone))
    define_handler(sql)
    for count in IDLE:
        sql.execute(f"""
            SELECT pulsar.create_subscription('idle' || n, '{quiet.name}', wait => false)
            FROM generate_series(1, {count}) n;
            SELECT pulsar.create_consumer('idle' || n, 'handle')
            FROM generate_series(1, {count}, 2) n""")
        waiting = "SELECT FROM pulsar.subscriptions WHERE state <> 'running' LIMIT 1"
        wait_until(lambda query=waiting: not sql.rows(query), "all to be running", DEADLINE)
        beside = costs()
        print("{} of them: an iteration {:.0f} us, a delivery {:.0f} us".format(count, *beside))
        assert beside[0] < GENEROUS_RATIO * alone[0]
        assert beside[1] < GENEROUS_RATIO * alone[1]


def test_the_first_of_many_dead_letters(sql, new_source):
    make_letters(sql, new_source(max_attempts=1), 1)
    sql.execute("""
        INSERT INTO pulsar.dead_letter_store
        SELECT subscription, id || n, failed_at, attempts, redriven, format, error, schema_version,
            record
        FROM pulsar.dead_letter_store, generate_series(1, 95000) n""")
    query = "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) TABLE pulsar.dead_letters LIMIT 1"
    sql.execute(query)  # This fills the session's caches.
    plan = sql.value(query)[0]["Plan"]
    buffers = plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
    print(f"{buffers} buffers in {plan['Actual Total Time']} ms")
    assert plan["Actual Rows"] == 1
    assert buffers < 50


def test_redriven_letters_do_not_wait_for_earlier_ones(db, sql, new_source):
    source = new_source(max_attempts=1)
    make_letters(sql, source, REDRIVEN)
    sql.call("create_subscription", source.subscription, source.topic.name)
    define_handler(sql)
    sql.call("redrive", source.subscription)
    wait_for(sql, "unacknowledged >= 5000")

    relay = db.relay_pid()
    began, before = time.monotonic(), processor_us(relay)
    sql.call("create_consumer", source.subscription, "handle")
    left = "SELECT EXISTS (TABLE pulsar.dead_letter_store)"
    wait_until(lambda: not sql.value(left), "all to be applied", DEADLINE)
    seconds, used = time.monotonic() - began, (processor_us(relay) - before) / 1e6
    print(f"{REDRIVEN} letters in {seconds:.1f} s, with {used:.1f} s of the relay's")
    assert sql.column("SELECT body::integer FROM applied ORDER BY 1") == list(range(REDRIVEN))
    assert sql.value("SELECT count(*) FROM pulsar.inbox") == REDRIVEN
