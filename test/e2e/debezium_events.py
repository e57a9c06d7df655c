"""Events of Debezium's engine: keeping them in files, and holding pg_pulsar to them."""

import json
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import judged_tables
from judged_tables import TABLES, UNCHANGED
from rig.judge import Outgoing
from rig.waiting import wait_until

RECORDINGS = Path(__file__).with_name("debezium")

_TIMES = ("ts_ms", "ts_us", "ts_ns")
_POSITIONS = ("lsn", "sequence", "txId")
_SNAPSHOT_PLACES = ("first", "first_in_data_collection", "last_in_data_collection", "last")


@dataclass(frozen=True)
class Recording:
    """A table's events, as the text that the engine wrote."""

    schemas: tuple[str, str]
    """Of every key and every value, when they are wrapped."""
    events: list[tuple[str, str]]
    """Keys and values without the wrapper; empty where there is none."""

    @classmethod
    def load(cls, table):
        lines = (RECORDINGS / f"{table.name}.tsv").read_text(encoding="utf-8").splitlines()
        pairs = (line.split("\t") for line in lines)
        schemas, *events = (tuple("" if text == "-" else text for text in pair) for pair in pairs)
        return cls(schemas, events)

    def save(self, table):
        pairs = (self.schemas, *self.events)
        lines = "".join(f"{key or '-'}\t{value or '-'}\n" for key, value in pairs)
        (RECORDINGS / f"{table.name}.tsv").write_text(lines, encoding="utf-8")

    def wrapped(self):
        return [tuple(map(wrap, self.schemas, event)) for event in self.events]


def wrap(schema, payload):
    return payload and f'{{"schema":{schema},"payload":{payload}}}'


def events_in(messages):
    return [(message.key, (message.payload or b"").decode()) for message in messages]


def _fields(event):
    """By path, with only the kind of what differs from one run to the next."""
    key, value = event
    fields = {("key",): key}
    # A number counts by its value, and true is not 1.
    envelope = json.loads(value or "{}", parse_float=Decimal)
    for name, member in envelope.items():
        inner = member.items() if isinstance(member, dict) else ()
        fields |= {(name, column): of for column, of in inner} or {(name,): member}
    for path, member in fields.items():
        if path[-1] in (*_TIMES, *_POSITIONS, "version"):
            fields[path] = type(member)
        elif path == ("source", "snapshot") and member in _SNAPSHOT_PLACES:
            fields[path] = "true"
        elif path[-1] == "a_hstore" and member is not None:
            fields[path] = json.loads(member)  # Debezium's order is that of a hash table.
        elif isinstance(member, bool):
            fields[path] = (bool, member)
    return fields


def assert_alike(table, actual, theirs, differences=()):
    """Field by field. Each of the differences must be one."""
    assert len(actual) == len(theirs) == table.events
    unused, faults, previous = dict(differences), [], {}
    for got, wanted in zip(map(_fields, actual), map(_fields, theirs), strict=True):
        event = (wanted.get(("op",)), json.loads(wanted["key",] or "{}").get("id"))
        for place in [place for place in unused if place[:2] == event]:
            path, value = place[2:], unused.pop(place)
            value = previous[path] if value is UNCHANGED else value
            assert wanted.get(path, ...) != value, f"{place} is no difference"
            wanted[path] = value
        faults += [
            f"{event} {path}: {got.get(path, ...)!r}, not {wanted.get(path, ...)!r}"
            for path in sorted({*got, *wanted})
            if got.get(path, ...) != wanted.get(path, ...)
        ]
        previous = wanted
    assert not faults, "\n".join([table.name, *faults])
    assert not unused


def publish_all(sql, topics):
    """Returns once the snapshots are taken."""
    for table in TABLES:
        sql.call(
            "publish_table", table.name, topics[table.name], format="debezium", tombstones=True
        )
    unfinished = "SELECT FROM pulsar.publications WHERE state <> 'streaming'"
    wait_until(lambda: not sql.rows(unfinished), "the snapshots")


def send(topic, events):
    messages = [Outgoing(value.encode() or None, key or None) for key, value in events]
    topic.publish(messages)


def assert_sinks_rebuild(db, admin, topics):
    """From a topic of Debezium's events for each table, in a database that has no tables yet."""
    sql = db.connect()
    judged_tables.create(sql, TABLES)
    judged_tables.change(sql, TABLES)
    for table in TABLES:
        name, copy = table.name, f"{table.name}_copy"
        sql.execute(f"CREATE TABLE {copy} (LIKE {name} INCLUDING ALL); {table.losses}")
        sql.call("create_subscription", copy, topics[name])
        sql.call("create_sink", copy, copy)
    for table in TABLES:
        name, copy = table.name, f"{table.name}_copy"
        _await_sink(sql, admin, topics[name], copy)
        assert texts_of(sql, copy) == texts_of(sql, name)
        sql.call("drop_consumer", copy)


def _await_sink(sql, admin, topic, subscription):
    def is_done():
        state = sql.row("SELECT * FROM pulsar.subscriptions WHERE name = %s", subscription)
        assert state.last_error is None
        return admin.backlog(topic, subscription) == 0

    wait_until(is_done, f"the sink {subscription}")


def texts_of(sql, table):
    """Each value of each row, as its type writes it."""
    result = sql.connection.execute(f"SELECT * FROM {table} t ORDER BY 1, 2").pgresult
    return {
        (row, result.fname(column)): result.get_value(row, column)
        for row in range(result.ntuples)
        for column in range(result.nfields)
    }
