"""A table under random writes, DDL and TRUNCATE equals its mirror in a second cluster, though both
are killed during its snapshot and after it. MIRROR_SEED and MIRROR_KILLS give other runs."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import pytest

from mirroring import Mirror
from rig.database import Database
from rig.waiting import wait_until

SEED = os.environ.get("MIRROR_SEED", "1")
KILLS = int(os.environ.get("MIRROR_KILLS", "4"))
ROWS = 40_000


def random_write(dice):
    key, other = dice.randrange(ROWS), dice.randrange(ROWS)
    return dice.choice(
        [
            f"INSERT INTO t (id, n) VALUES ({key}, 0) ON CONFLICT (id) DO UPDATE SET n = t.n + 1",
            f"UPDATE t SET n = n + 1 WHERE id BETWEEN {key} AND {key + 20}",
            f"DELETE FROM t WHERE id BETWEEN {key} AND {key + 5}",
            f"UPDATE t SET id = {other} WHERE id = {key}",
            f"BEGIN; DELETE FROM t WHERE id = {key}; SELECT pg_sleep(0.01); ROLLBACK",
        ]
    )


def random_ddl(dice, session):
    columns = session.column(
        "SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass AND attname ~ '^c\\d'"
    )
    new, old = f"c{dice.randrange(10**9)}", dice.choice(sorted(columns))
    return dice.choice(
        [
            f"ALTER TABLE t ADD {new} integer DEFAULT {dice.randrange(9)}",
            f"ALTER TABLE t RENAME {old} TO {new}",
            f"ALTER TABLE t ALTER {old} TYPE {dice.choice(['bigint', 'numeric'])} USING n",
            f"ALTER TABLE t DROP {old}, ADD {new} integer",
        ]
    )


def keep_writing(db, dice, is_over):
    while not is_over.is_set():
        with suppress(psycopg.OperationalError), closing(db.connect()) as session:
            while not is_over.wait(0.005):
                with suppress(psycopg.errors.UniqueViolation):
                    session.execute(random_write(dice))
        time.sleep(0.05)


@pytest.mark.private_cluster
def test_a_mirror_in_a_second_cluster(
    db, broker, cluster, new_cluster, template_cluster, new_topic
):
    second = new_cluster()
    second.copy_files_of(template_cluster)
    second.start()
    copy = Database(second, "copy")
    copy.add_server(broker.service_url)
    mirror = Mirror(db, copy, new_topic(partitions=3))
    mirror.on_both("CREATE TABLE t (id integer PRIMARY KEY, n integer, c0 integer)")
    fill = "INSERT INTO t (id, n) SELECT i, i FROM generate_series(0, {} - 1, {}) i"
    mirror.source.execute(fill.format(ROWS, 1))
    mirror.sink(on_new_column="add", workers=2)
    dice, is_over = random.Random(SEED), threading.Event()

    def kill(*victims):
        for victim in victims:
            victim.kill()
        for victim in victims:
            victim.start()
        mirror.connect()

    with ThreadPoolExecutor(2) as pool:
        writers = [
            pool.submit(keep_writing, db, random.Random(f"{SEED} {n}"), is_over) for n in range(2)
        ]
        try:
            # The snapshot cannot end while this row is locked.
            mirror.publish(snapshot=False)
            mirror.source.execute("INSERT INTO t (id) VALUES (-1)")
            db.connect().execute("BEGIN; SELECT FROM t WHERE id = -1 FOR UPDATE")
            mirror.source.call("snapshot_table", "t")
            wait_until(lambda: mirror.copy.value("SELECT count(*) FROM t") > 5000, "a chunk")
            assert mirror.publication().state == "snapshotting"
            kill(cluster, second)

            mirror.wait_for_state("streaming")
            for number in range(KILLS - 2):
                if number % 2 == 1:
                    mirror.source.execute(f"TRUNCATE t; {fill.format(ROWS, 9)}")
                for _ in range(2):
                    mirror.source.execute(random_ddl(dice, mirror.source))
                    time.sleep(dice.random() / 2)
                kill([second, cluster][(number + number // 2) % 2])
        finally:
            is_over.set()
    for writer in writers:
        writer.result()
    mirror.wait_until_equal(timeout=180)
    assert mirror.copy.value("SELECT count(*) FROM t") > 1000
    db.disconnect()
    copy.disconnect()
