"""Whole tables, judged by Debezium's engine and by Pulsar's JDBC sink: scripts/test --table-judges

With PG_PULSAR_RECORD=1, the engine's events replace the recordings in debezium/.
"""

import os
import uuid
from contextlib import ExitStack, closing

import pytest

import judged_tables
from bench.jvm import Jvm
from bench.servers import DurableCluster
from debezium_events import (
    Recording,
    assert_alike,
    assert_same_texts,
    assert_sinks_rebuild,
    events_in,
    publish_all,
)
from judged_tables import FLAT, TABLES
from rig.database import Database
from rig.judge import Judge
from rig.waiting import wait_until

# Left out rather than skipped, as the other long runs are.
__test__ = bool(os.environ.get("PG_PULSAR_TABLE_JUDGES"))

FORMS = {"bare": "false", "wrapped": "true"}
RUN = uuid.uuid4().hex[:12]


def topics_of(writer):
    return {table.name: f"{writer}_{RUN}-{table.name}" for table in TABLES}


@pytest.fixture(scope="module")
def tcp_cluster(installation):
    with DurableCluster(installation, {"fsync": "off"}) as started:
        yield started
        print(started.log()[-20_000:])
        assert started.crashes() == []


@pytest.fixture(scope="module")
def start_java(tcp_cluster, shared_broker, tmp_path_factory):
    def start(role, db):
        environment = tcp_cluster.tcp_environment(db.name)
        environment["PULSAR_SERVICE_URL"] = shared_broker.service_url
        return closing(Jvm(role, tmp_path_factory.mktemp(role), environment))

    return start


@pytest.fixture(scope="module")
def judged(tcp_cluster, shared_broker):
    db = Database(tcp_cluster, "judged")
    db.add_server(shared_broker.service_url)
    judged_tables.create(db.connect(), TABLES)
    yield db
    db.disconnect()


@pytest.fixture(scope="module")
def written(judged, shared_broker, start_java):
    """The events of the same changes, by writer and table. An engine writes each form."""
    sql = judged.connect()
    publish_all(sql, topics_of("ours"))
    with ExitStack() as running:
        for form, has_schemas in FORMS.items():
            engine = running.enter_context(start_java("capture", judged))
            engine.ask("open", f"{form}_{RUN}")
            engine.ask(
                *("start", "pulsar", "public.*", "skipped.operations=none"),
                *(f"slot.name={form}", f"publication.name={form}"),
                f"converter.schemas.enable={has_schemas}",
            )
        streaming = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
        wait_until(lambda: sql.value(streaming) == len(FORMS), "the engines' snapshots")
        judged_tables.change(sql, TABLES)
        judge = running.enter_context(closing(Judge(shared_broker.service_url)))
        return {
            (writer, table.name): events_in(
                judge.first(topics_of(writer)[table.name], table.events, linger=0.2)
            )
            for writer in ("ours", *FORMS)
            for table in TABLES
        }


each_table = pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)


@each_table
def test_our_events_are_the_engines(written, table):
    assert_alike(table, written["ours", table.name], written["bare", table.name], table.differences)


@each_table
def test_the_recordings_are_the_engines(written, table):
    bare, wrapped = (
        written["bare", table.name],
        Recording.of_wrapped(written["wrapped", table.name]),
    )
    if os.environ.get("PG_PULSAR_RECORD"):
        Recording(bare, wrapped.schemas).save(table)
    recording = Recording.load(table)
    assert recording.schemas == wrapped.schemas
    assert_alike(table, recording.events, bare)
    assert_alike(table, recording.events, wrapped.events)


@pytest.mark.usefixtures("written")
@pytest.mark.parametrize("form", FORMS)
def test_a_sink_rebuilds_tables_from_the_engines_events(db, broker, form):
    assert_sinks_rebuild(db, broker.admin, topics_of(form))


def test_the_jdbc_sink_applies_our_rows(tcp_cluster, shared_broker, start_java, topic):
    db = Database(tcp_cluster, "flat")
    db.add_server(shared_broker.service_url)
    with closing(db.connect()) as sql, start_java("jdbc", db) as sink:
        judged_tables.create(sql, [FLAT])
        sql.execute("CREATE TABLE flat_copy (LIKE flat INCLUDING ALL)")
        columns = sql.connection.execute("TABLE flat").description
        sql.call("publish_table", "flat", topic.name, format="row")
        address = f"{tcp_cluster.settings['listen_addresses']}:{tcp_cluster.port}/{db.name}"
        with sink.opened(topic.name):
            sink.ask(
                "start",
                f"jdbcUrl=jdbc:postgresql://{address}?stringtype=unspecified",
                "tableName=flat_copy",
                "insertMode=UPSERT",
                "key=id",
                f"nonKey={','.join(column.name for column in columns[1:])}",
            )
            rows = sql.value("SELECT count(*) FROM flat")
            sink.ask("consume", rows)
            assert_same_texts(sql, "flat_copy", "flat")
            judged_tables.change(sql, [FLAT])
            sink.ask("consume", FLAT.events - rows)
            assert_same_texts(sql, "flat_copy", "flat")
