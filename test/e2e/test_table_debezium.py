"""The format `debezium` and the sink, held to what Debezium's engine once wrote.

test_table_judges.py makes those recordings, and checks them against the engine.
"""

import pytest

import judged_tables
from debezium_events import (
    Recording,
    assert_alike,
    assert_sinks_rebuild,
    events_in,
    publish_all,
    send,
)
from judged_tables import TABLES


def test_our_events_are_debeziums(db, sql, judge, new_topic):
    topics = {table.name: new_topic().name for table in TABLES}
    judged_tables.create(sql, TABLES)
    publish_all(sql, topics)
    judged_tables.change(sql, TABLES)
    db.wait_for_delivery()
    for table in TABLES:
        ours = events_in(judge.read(topics[table.name]))
        theirs = [
            (key, value.replace('"db":"judged"', f'"db":"{db.name}"'))
            for key, value in Recording.load(table).events
        ]
        assert_alike(table, ours, theirs, table.differences)


@pytest.mark.parametrize("form", ["bare", "wrapped"])
def test_a_sink_rebuilds_tables_from_debeziums_events(db, broker, new_topic, form):
    topics = {}
    for table in TABLES:
        recording, topic = Recording.load(table), new_topic()
        send(topic, recording.events if form == "bare" else recording.wrapped())
        topics[table.name] = topic.name
    assert_sinks_rebuild(db, broker.admin, topics)
