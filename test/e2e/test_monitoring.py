"""The files in monitoring/, and what the log says."""

import json
import re
import subprocess

import pytest

from rig.frames import Kind
from rig.paths import CHECKOUT
from rig.promtool import promtool
from rig.waiting import PATIENCE, wait_until

QUERIES = (CHECKOUT / "monitoring/queries.yaml").read_text()
ALERTS = (CHECKOUT / "monitoring/alerts.yaml").read_text()


def scrape(session):
    """As the exporter does, for one server, one subscription and one published table."""
    metrics = {}
    pattern = r"^(\w+):\n  query: \|\n(.*?)  metrics:\n((?:    - [^\n]*\n)+)"
    for prefix, query, columns in re.findall(pattern, QUERIES, re.M | re.S):
        for row in session.rows(query):
            assert list(row._fields) == re.findall(r"- (\w+):", columns)
            metrics |= {f"{prefix}_{name}": value for name, value in row._asdict().items()}
    return metrics


def run_rule_tests(path):
    command = [promtool(), "test", "rules", path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stdout + result.stderr


def assert_firing(metrics, alerts, directory):
    """Just these alerts fire, if the metrics stay as they are for twenty minutes."""
    series = [
        {"series": name, "values": " ".join(["NaN" if value is None else f"{value:f}"] * 21)}
        for name, value in metrics.items()
        if not isinstance(value, str)
    ]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "20m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    rules = [str(CHECKOUT / "monitoring/alerts.yaml")]
    (directory / "test.yaml").write_text(json.dumps({"rule_files": rules, "tests": [test]}))
    run_rule_tests(directory / "test.yaml")


def test_every_alert_is_tested_with_promtool():
    tests = CHECKOUT / "monitoring/alerts_test.yaml"
    tested = re.findall(r'alertname="(\w+)"', tests.read_text())
    assert set(tested) == set(re.findall(r"- alert: (\w+)", ALERTS))
    run_rule_tests(tests)


@pytest.mark.both_modes
def test_from_the_views_to_the_alerts(broker, db, sql, new_source, new_topic, topic, tmp_path):
    source = new_source()
    sql.execute(f"CREATE ROLE {db.name} LOGIN IN ROLE pg_monitor; CREATE TABLE t (id integer)")
    sql.execute("ALTER TABLE t ADD PRIMARY KEY (id)")
    sql.call("publish_table", "t", new_topic().name, snapshot=False)
    monitor = db.connect(db.name)
    wait_until(lambda: scrape(monitor)["pulsar_subscription_backlog"] == 0, "the figures")
    assert_firing(scrape(monitor), [], tmp_path)

    sql.call("txn_wait", sql.send(source.topic.name, "dead"))
    source.topic.publish(["failing"])
    with sql.transaction():
        dead, _ = sql.receive(source.subscription, 2)
        sql.call("skip", source.subscription, dead.id)
    db.wait_for_delivery()
    broker.admin.create_topic(topic.name)
    broker.admin.terminate(topic.name)
    sql.wait_for_status(sql.send(topic.name, "refused"), "blocked")
    sql.execute("ALTER TABLE t DISABLE TRIGGER ALL")

    metrics = wait_until(
        lambda: (now := scrape(monitor))["pulsar_subscription_backlog"] and now, "the figures"
    )
    raised = {name for name, value in metrics.items() if not isinstance(value, str) and value > 0}
    assert raised == {
        "pulsar_server_running",
        "pulsar_server_backlog_count",
        "pulsar_server_backlog_bytes",
        "pulsar_server_backlog_ratio",
        "pulsar_server_backlog_age_seconds",
        "pulsar_server_deliveries_total",
        "pulsar_server_messages_sent_total",
        "pulsar_server_bytes_sent_total",
        "pulsar_server_delivery_seconds_total",
        "pulsar_backlog_blocked",
        "pulsar_subscription_lag_seconds",
        "pulsar_subscription_backlog",
        "pulsar_subscription_received_total",
        "pulsar_subscription_acknowledged_total",
        "pulsar_subscription_failing",
        "pulsar_subscription_dead_letters",
        "pulsar_publication_failed",
    }
    assert set(re.findall(r"\bpulsar_\w+", ALERTS)) <= metrics.keys()
    alerts = ("Blocked", "MessageFailing", "DeadLetters", "PublicationFailed")
    assert_firing(metrics, [f"Pulsar{name}" for name in alerts], tmp_path)


def test_each_alert_leads_to_its_remedy():
    headings = re.findall(r"^## (.*)", (CHECKOUT / "docs/operations.md").read_text(), re.M)
    runbooks = re.findall(r"runbook: docs/operations.md#(.*)", ALERTS)
    assert len(runbooks) == ALERTS.count("- alert:") > 0
    assert set(runbooks) <= {heading.lower().replace(" ", "-") for heading in headings}


def test_an_outage_is_logged_once_and_so_is_its_end(cluster, link, new_database):
    db = new_database()
    position = cluster.log_position()
    for _ in range(5):
        link.cut(lambda frame: frame.kind == Kind.CONNECT)
    db.add_server(link.service_url, db.name)
    db.wait_for_state("running", db.name)
    states = re.findall(rf'pulsar server "{db.name}" is (\w+)', cluster.log(position))
    assert states == ["connecting", "running"]


def test_the_backlog_gives_the_servers_reason(new_database, unreachable_url):
    db = new_database()
    db.add_server(unreachable_url)
    sql = db.connect()
    sql.send("t", "x")
    error = wait_until(lambda: sql.value("SELECT error FROM pulsar.backlog"), "a reason")
    assert "could not connect" in error
    sql.call("pause")
    assert sql.row("SELECT state, error FROM pulsar.backlog") == ("pending", "the server is paused")
