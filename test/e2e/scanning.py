"""What the tests of reading without consuming share."""

from rig.admin import full_name
from rig.waiting import wait_until


def read(sql, topic, columns="pulsar.as_text(payload)", **named):
    """One column of read_topic's rows."""
    arguments = "".join(f", {name} => %s" for name in named)
    query = f"SELECT {columns} FROM pulsar.read_topic(%s{arguments}) m"
    return sql.column(query, topic.name, *named.values())


def create_table(sql, topic, fields="", name="t", **options):
    """It has the meta columns key, at, part and body, after any fields."""
    listed = "".join(f", {option} '{value}'" for option, value in options.items())
    sql.execute(f"""
        CREATE FOREIGN TABLE {name} (
            {fields}{"," if fields else ""}
            key text OPTIONS (meta 'key'),
            at timestamptz OPTIONS (meta 'publish_time'),
            part integer OPTIONS (meta 'partition'),
            body text OPTIONS (meta 'payload')
        ) SERVER pulsar OPTIONS (topic '{topic.name}'{listed})""")


def scan_node(sql, query):
    """What EXPLAIN ANALYZE says of the query's foreign scan."""
    nodes = [sql.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")[0]["Plan"]]
    while (node := nodes.pop())["Node Type"] != "Foreign Scan":
        nodes += node.get("Plans", [])
    return node


def readers(topic):
    """Also a cursor that has outlived its subscription."""
    return [
        name
        for partition in topic.partitions()
        for name in topic.admin.internal_stats(partition)["cursors"]
        if name != "__compaction" and not name.startswith("pg_pulsar")
    ]


def wait_until_no_readers(topic):
    wait_until(lambda: not readers(topic), "the readers to go")


def compact(topic):
    def has_ended():
        state = topic.admin.request("GET", path)
        return state["status"] != "RUNNING" and state

    # Any earlier, the broker would take the topic for empty until its next message.
    wait_until(lambda: topic.admin.has_loaded(topic.name), "the transaction buffer")
    path = f"{full_name(topic.name).replace('://', '/')}/compaction"
    topic.admin.request("PUT", path)
    assert wait_until(has_ended, "the compaction")["status"] == "SUCCESS"
