"""The files in monitoring/, and what the log says."""

import re

from rig.frames import Kind
from rig.paths import CHECKOUT
from rig.waiting import wait_until

QUERIES = (CHECKOUT / "monitoring/queries.yaml").read_text()
ALERTS = (CHECKOUT / "monitoring/alerts.yaml").read_text()


def scrape(session):
    """As the exporter does, for one server and one subscription."""
    metrics = {}
    pattern = r"^(\w+):\n  query: \|\n(.*?)  metrics:\n((?:    - [^\n]*\n)+)"
    for prefix, query, columns in re.findall(pattern, QUERIES, re.M | re.S):
        row = session.row(query)
        assert list(row._fields) == re.findall(r"- (\w+):", columns)
        metrics |= {f"{prefix}_{name}": value for name, value in row._asdict().items()}
    return metrics


def test_a_member_of_pg_monitor_can_run_the_queries(broker, db, sql, new_source, topic):
    source = new_source(max_attempts=1)
    source.topic.publish(["dead", "waiting"])
    with sql.transaction():
        sql.receive(source.subscription)
    wait_until(lambda: sql.rows("TABLE pulsar.dead_letters"), "a dead letter")
    wait_until(lambda: sql.value("SELECT unacknowledged FROM pulsar.subscriptions"), "a message")
    broker.admin.create_topic(topic.name)
    broker.admin.terminate(topic.name)
    sql.wait_for_status(sql.send(topic.name, "refused"), "blocked")

    sql.execute(f"CREATE ROLE {db.name} LOGIN IN ROLE pg_monitor")
    metrics = scrape(db.connect(db.name))
    raised = {name for name, value in metrics.items() if not isinstance(value, str) and value > 0}
    assert raised == {
        "pulsar_server_running",
        "pulsar_server_backlog_count",
        "pulsar_server_backlog_bytes",
        "pulsar_server_backlog_ratio",
        "pulsar_server_backlog_age_seconds",
        "pulsar_backlog_blocked",
        "pulsar_subscription_lag_seconds",
        "pulsar_subscription_dead_letters",
    }
    assert set(re.findall(r"\bpulsar_\w+", ALERTS)) <= metrics.keys()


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
