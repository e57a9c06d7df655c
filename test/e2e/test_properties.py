"""The setting pulsar.properties. sql/properties.sql has its checks and limits."""

import json

import pytest

from correlated import commit, cud
from rig.waiting import wait_until


def set_properties(session, properties):
    value = json.dumps(properties, ensure_ascii=False)
    session.execute("SELECT set_config('pulsar.properties', %s, true)", value)


def traces(messages):
    return [message.properties.get("trace") for message in messages]


@pytest.mark.both_modes
def test_every_kind_of_send_has_them(db, sql, topic):
    sql.execute(f"""
        CREATE TABLE watched (id int PRIMARY KEY);
        CREATE TRIGGER publish AFTER INSERT ON watched
            FOR EACH ROW EXECUTE FUNCTION pulsar.publish_change('{topic.name}');
        CREATE TABLE published (id int PRIMARY KEY)""")
    sql.call("publish_table", "published", topic.name, snapshot=False, tombstones=True)
    with sql.transaction():
        set_properties(sql, {"trace": "ż", "n": 1, "pg_txn_id": "forged"})
        txn_id = sql.send(topic.name, "plain")
        sql.send(topic.name, "own", properties=json.dumps({"trace": "own"}))
        sql.execute("INSERT INTO watched VALUES (1); INSERT INTO published VALUES (1)")
        sql.execute("DELETE FROM published; TRUNCATE published")
    sql.send(topic.name, "later")

    *traced, later = topic.delivered(db)
    assert traces(traced) == ["ż", "own", *"żżżżż"]
    assert {(m.properties["n"], m.properties["pg_txn_id"]) for m in traced} == {("1", str(txn_id))}
    assert all("pg_pulsar.layout" in m.properties for m in traced[3:])
    assert list(later.properties) == ["pg_txn_id"]


@pytest.mark.both_modes
def test_each_call_under_a_correlation_id_has_its_callers(db, sql, topic):
    sql.execute("CREATE TABLE published (id int PRIMARY KEY)")
    sql.call("publish_table", "published", topic.name, snapshot=False)
    with sql.transaction():
        set_properties(sql, {"trace": "a"})
        sql.send(topic.name, "m", correlation_id="t1")
        set_properties(sql, {"trace": "b"})
        cud(sql, None, "INSERT INTO published VALUES (1)", "t1")
    sql.send(topic.name, "m", correlation_id="t1")
    commit(sql)
    assert traces(topic.delivered(db)) == ["a", "b", None]


@pytest.mark.both_modes
def test_workers_have_the_default_and_a_handler_passes_a_trace_on(db, sql, source, topic):
    sql.execute(f"""
        ALTER DATABASE {db.name} SET pulsar.properties = '{{"trace": "default"}}';
        CREATE TABLE published AS SELECT 1 AS id;
        ALTER TABLE published ADD PRIMARY KEY (id);
        CREATE PROCEDURE forward(m pulsar.message) LANGUAGE sql
        BEGIN ATOMIC
            SELECT set_config('pulsar.properties',
                jsonb_build_object('trace', (m).properties -> 'trace')::text, true);
            SELECT pulsar.txn_send('{topic.name}', (m).payload);
        END""")
    sql.call("create_consumer", source.subscription, "forward")
    with sql.transaction():
        for trace in "a", None, "b":
            set_properties(sql, {"trace": trace})
            sql.send(source.topic.name, "m", key="k")
    topic.judge.first(topic.name, 3)
    sql.call("publish_table", "published", topic.name)
    assert traces(topic.judge.first(topic.name, 4)) == ["a", None, "b", "default"]


@pytest.mark.private_cluster({"pulsar.properties": '{"trace": "first"}'})
def test_a_reload_takes_a_good_value_and_survives_a_bad_one(db, sql, topic):
    for bad in '{"trace": ', '{"trace": []}', "[" * 100_000:
        position = db.cluster.log_position()
        db.cluster.configure({"pulsar.properties": bad})
        assert 'invalid value for parameter "pulsar.properties"' in db.cluster.log(position)
    sql.send(topic.name, "m")
    db.cluster.configure({"pulsar.properties": '{"trace": "second"}'})
    wait_until(lambda: "second" in sql.value("SHOW pulsar.properties"), "the new value")
    sql.send(topic.name, "m")
    assert traces(topic.delivered(db)) == ["first", "second"]


def test_they_travel_as_utf8(broker, new_database, topic):
    db = new_database("ENCODING LATIN1 TEMPLATE template0")
    db.add_server(broker.service_url)
    sql = db.connect()
    with sql.transaction():
        set_properties(sql, {"trace": "é", "é": "setting", "ab": "setting"})
        sql.send(topic.name, "m", properties=json.dumps({"é": "own"}))
    (message,) = topic.delivered(db)
    assert [message.properties[name] for name in ("trace", "é", "ab")] == ["é", "own", "setting"]
