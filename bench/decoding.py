"""What decode() costs for Avro, beside as_jsonb() for the same record as JSON text.

Records are sent under the schema that avro_schema() gives their table, are received, and are
stored together with their JSON. One session then runs each query over them in turn, round after
round. Each ratio is taken within a round, and the median is reported.
"""

import os
import statistics
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

from bench.plan import Plan
from bench.report import table
from rig.broker import Broker
from rig.cluster import Cluster
from rig.database import Database
from rig.installation import Installation
from rig.session import Session

_DISTINCT_RECORDS = 1000
_COPIES = 100


@dataclass(frozen=True)
class Shape:
    name: str
    description: str
    columns: str
    """Of record number n."""


_SHAPES = [
    Shape("tiny", "2 fields: an integer and a word", "n AS id, 'open'::text AS state"),
    Shape(
        "orders",
        "10 fields, with a UUID, a decimal, two times and 3 nested lines",
        """n::bigint AS id, md5(n::text)::uuid AS customer, 'c' || n || '@example.com' AS email,
           (n * 1.37)::numeric(12, 2) AS total, 'EUR'::text AS currency, n % 2 = 0 AS paid,
           clock_timestamp() AS placed_at, current_date + n AS due, NULL::text AS note,
           ARRAY(SELECT ('sku-' || n + i, i, n * 0.11)::line_item
                 FROM generate_series(1, 3) i) AS lines""",
    ),
    Shape(
        "readings",
        "20 doubles",
        "ARRAY(SELECT sqrt(n + i) FROM generate_series(1, 20) i) AS samples",
    ),
    Shape(
        "visits",
        "20 times",
        "ARRAY(SELECT now() + (n + i) * interval '1.1s' FROM generate_series(1, 20) i) AS times",
    ),
    Shape("texts", "an integer and 1 kB of text", "n AS id, repeat(md5(n::text), 32) AS body"),
]

# Each way of calling decode, and the call of as_jsonb that reads the same row in the same way.
_CALLS = {
    "decode(message)": ("pulsar.decode(avro)", "pulsar.as_jsonb((json).payload)"),
    "decode(topic, payload, …)": (
        "pulsar.decode(topic, avro_payload, schema_version, publish_time)",
        "pulsar.as_jsonb(json_payload)",
    ),
}


def _store(sql: Session, shape: Shape, copies: int) -> None:
    """Makes the tables <name>_messages and <name>_columns."""
    name = shape.name
    sql.execute(f"""
        CREATE TABLE {name} AS
        SELECT {shape.columns} FROM generate_series(1, {_DISTINCT_RECORDS}) n;
        SELECT pulsar.set_schema('{name}', 'avro', pulsar.avro_schema('{name}'));
        SELECT pulsar.create_subscription('{name}', '{name}');
        SELECT pulsar.txn_send('{name}', to_jsonb(t)) FROM {name} t;
        CREATE TABLE {name}_received (avro pulsar.message, json pulsar.message)""")
    while sql.value(f"SELECT count(*) FROM {name}_received") < _DISTINCT_RECORDS:
        sql.execute(f"""
            INSERT INTO {name}_received SELECT m, m
            FROM pulsar.txn_receive('{name}', {_DISTINCT_RECORDS}, '1s') m, pulsar.txn_ack(m.id)""")

    # The JSON has no spaces, as most producers write it.
    sql.execute(f"""
        UPDATE {name}_received
        SET json.payload = convert_to(replace(pulsar.decode(avro)::text, ' ', ''), 'UTF8');
        CREATE TABLE {name}_messages WITH (toast_tuple_target = 8160) AS
        SELECT r.* FROM {name}_received r, generate_series(1, {copies});
        CREATE TABLE {name}_columns WITH (toast_tuple_target = 8160) AS
        SELECT (avro).topic, (avro).schema_version, (avro).publish_time,
               (avro).payload AS avro_payload, (json).payload AS json_payload
        FROM {name}_messages""")
    sql.execute("VACUUM")
    for source, (ours, theirs) in zip(("messages", "columns"), _CALLS.values(), strict=True):
        if sql.value(f"SELECT count(*) FROM {name}_{source} WHERE {ours} <> {theirs}"):
            raise RuntimeError(f"{ours} and {theirs} differ for {name}")


def _microseconds_per_row(sql: Session, call: str, source: str) -> float:
    started = time.perf_counter()
    rows: int = sql.value(f"SELECT count({call}) FROM {source}")
    return (time.perf_counter() - started) * 1e6 / rows


def _measure(sql: Session, shape: Shape, rounds: int) -> list[list[str]]:
    rows = []
    for source, (label, calls) in zip(("messages", "columns"), _CALLS.items(), strict=True):
        samples = [
            [_microseconds_per_row(sql, call, f"{shape.name}_{source}") for call in calls]
            for _ in range(rounds)
        ]
        ratios = [theirs / ours for ours, theirs in samples]
        times = [f"{statistics.median(of):.2f}" for of in zip(*samples, strict=True)]
        speed = [f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        rows.append([shape.description, label, *times, *speed])
        print("  ".join(rows[-1]), flush=True)
    return rows


def measure_decoding(
    installation: Installation, plan: Plan, settings: Mapping[str, str]
) -> list[str]:
    """The sections of the report."""
    alone = {"max_parallel_workers_per_gather": "0", "jit": "off", "shared_buffers": "1GB"}
    with Broker() as broker, Cluster(installation, alone | dict(settings)) as cluster:
        db = Database(cluster, "decoding")
        db.add_server(broker.service_url)
        with closing(db.connect()) as sql:
            sql.execute("CREATE TYPE line_item AS (sku text, quantity int, price numeric(9, 2))")
            rows = []
            for shape in _SHAPES:
                _store(sql, shape, plan.scaled(_COPIES))
                rows += _measure(sql, shape, plan.rounds)
    heading = ["Record", "Call", "Avro (µs)", "as_jsonb (µs)", "Speed, relative to it", "Range"]
    return [
        table(heading, rows),
        f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}",
    ]
