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

_SCHEMA_LABELS = ("key schema", "value schema")
_OPENING, _MIDDLE = '{"schema":', ',"payload":'

_TIMES = ("ts_ms", "ts_us", "ts_ns")
_POSITIONS = ("lsn", "sequence", "txId")
_SNAPSHOT_PLACES = ("first", "first_in_data_collection", "last_in_data_collection", "last")


@dataclass(frozen=True)
class Recording:
    """A table's events, as the text that the engine wrote."""

    events: list[tuple[str, str]]
    """Keys and values without the wrapper; empty where there is none."""
    schemas: list[tuple[str, str]]
    """Of each of those, when it is wrapped."""

    @classmethod
    def load(cls, table):
        recording, latest = cls([], []), {}
        for line in (RECORDINGS / f"{table.name}.tsv").read_text(encoding="utf-8").splitlines():
            label, *texts = line.split("\t")
            if label == "event":
                event = tuple("" if text == "-" else text for text in texts)
                recording.events.append(event)
                labelled = zip(event, _SCHEMA_LABELS, strict=True)
                recording.schemas.append(tuple(text and latest[of] for text, of in labelled))
            else:
                (latest[label],) = texts
        return recording

    def save(self, table):
        lines, latest = [], {}
        for (key, value), schemas in zip(self.events, self.schemas, strict=True):
            for label, schema in zip(_SCHEMA_LABELS, schemas, strict=True):
                if schema and schema != latest.get(label):
                    latest[label] = schema
                    lines.append(f"{label}\t{schema}\n")
            lines.append(f"event\t{key or '-'}\t{value or '-'}\n")
        (RECORDINGS / f"{table.name}.tsv").write_text("".join(lines), encoding="utf-8")

    @classmethod
    def of_wrapped(cls, events):
        schemas = [
            tuple(text and text[len(_OPENING) : text.index(_MIDDLE)] for text in e) for e in events
        ]
        payloads = [tuple(text.partition(_MIDDLE)[2][:-1] for text in event) for event in events]
        recording = cls(payloads, schemas)
        assert recording.wrapped() == events
        return recording

    def wrapped(self):
        return [tuple(map(_wrap, *pair)) for pair in zip(self.schemas, self.events, strict=True)]


def _wrap(schema, payload):
    return payload and f"{_OPENING}{schema}{_MIDDLE}{payload}}}"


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
        assert_same_texts(sql, copy, name)
        sql.call("drop_consumer", copy)


def _await_sink(sql, admin, topic, subscription):
    def is_done():
        state = sql.row("SELECT * FROM pulsar.subscriptions WHERE name = %s", subscription)
        assert state.last_error is None, state.last_error
        return admin.backlog(topic, subscription) == 0

    wait_until(is_done, f"the sink {subscription}")


def assert_same_texts(sql, copy, source):
    got, wanted = _texts_of(sql, copy), _texts_of(sql, source)
    assert got.keys() == wanted.keys(), f"{copy} has another number of rows"
    faults = [f"{at}: {got[at]}, not {text}" for at, text in wanted.items() if got[at] != text]
    assert not faults, "\n".join([copy, *faults])


def _texts_of(sql, table):
    """Each value of each row, as its type writes it."""
    result = sql.connection.execute(f"SELECT * FROM {table} t ORDER BY 1, 2").pgresult
    return {
        (row, result.fname(column)): result.get_value(row, column)
        for row in range(result.ntuples)
        for column in range(result.nfields)
    }
