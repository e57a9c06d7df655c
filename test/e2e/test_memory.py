"""Memory stays bounded, however large a transaction or a backlog is.

PG_PULSAR_LARGE=1 runs these with 5 million messages.
"""

import os
import re
from contextlib import closing
from pathlib import Path

import pulsar
import pytest

from rig.judge import new_fence
from rig.sanitizers import sanitizing
from rig.waiting import PATIENCE, wait_until

MB = 1024 * 1024
MESSAGE_SIZE = 200
LARGE = os.environ.get("PG_PULSAR_LARGE") == "1"
COUNT = 5_000_000 if LARGE else 300_000
# Either bound is less than the payloads alone would take.
BOUND = (256 if LARGE else 56) * MB
DEADLINE = 1800 if LARGE else PATIENCE

pytestmark = [
    pytest.mark.private_cluster(shared_buffers="2MB", wal_buffers="1MB"),
    pytest.mark.timeout(3 * DEADLINE),
]


def peak_memory(pid):
    """An upper bound on private memory: the kernel's peak counts code and shared buffers too."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


def send_numbers(topic, first, last):
    return (
        f"count(pulsar.txn_send('{topic.name}', lpad(n::text, {MESSAGE_SIZE}, '0')))"
        f" FROM generate_series({first}, {last}) n"
    )


def assert_holds_the_numbers(judge, topic):
    fence = new_fence()
    topic.publish([fence])
    with closing(judge.client.create_reader(topic.name, pulsar.MessageId.earliest)) as reader:
        for number in range(1, COUNT + 1):
            assert reader.read_next(int(PATIENCE * 1000)).data() == b"%0*d" % (MESSAGE_SIZE, number)
        assert reader.read_next(int(PATIENCE * 1000)).data() == fence


def assert_delivered_within_bound(db, sql, judge, topic, relay):
    is_empty = "SELECT NOT EXISTS (TABLE pulsar.journal)"
    wait_until(lambda: sql.value(is_empty), "the delivery", DEADLINE)
    peaks = {"backend": peak_memory(sql.pid), "relay": peak_memory(relay)}
    print({process: f"{peak / MB:.1f} MB" for process, peak in peaks.items()})
    if not sanitizing():  # ASan holds on to hundreds of megabytes of freed memory.
        assert max(peaks.values()) < BOUND, peaks
    assert_holds_the_numbers(judge, topic)


def test_one_large_transaction(db, sql, judge, topic):
    relay = db.relay_pid()
    sql.execute(f"SELECT {send_numbers(topic, 1, COUNT)}")
    assert_delivered_within_bound(db, sql, judge, topic, relay)
    assert db.status().deliveries == 1


def test_a_large_backlog_of_small_transactions(db, sql, judge, topic):
    relay = db.relay_pid()
    sql.call("pause")
    sql.execute(f"""
        DO $$ BEGIN
            FOR start IN 1..{COUNT} BY 5 LOOP
                PERFORM {send_numbers(topic, "start", "start + 4")};
                COMMIT;
            END LOOP;
        END $$
    """)
    assert db.status().backlog_count == COUNT // 5
    sql.call("resume")
    assert_delivered_within_bound(db, sql, judge, topic, relay)
