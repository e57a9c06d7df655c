"""scripts/demo, with a broker of its own and with the tests'."""

import re
import subprocess

import pytest

from chaos.trial import NO_RETENTION, NO_TRANSACTIONS
from rig.paths import CHECKOUT


def run_demo(*arguments):
    result = subprocess.run(
        [CHECKOUT / "scripts/demo", *arguments, "--shell"],
        input="SELECT 'invoices: ' || count(*) FROM invoices;"
        "SELECT 'pins: ' || count(*) FROM pulsar.pins;",
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_demo_kills_each_side_and_ends_at_a_prompt():
    output = run_demo()
    assert re.findall(r"kill -9 of the (\w+)", output) == ["postmaster", "broker"]
    assert "invoices: 3" in output
    assert len(re.findall(r"table mirror holds\W+10000 rows", output)) == 2


@pytest.mark.long
def test_the_demo_spares_a_broker_that_is_not_its_own(broker, judge):
    output = run_demo("--service-url", broker.service_url)
    assert re.findall(r"kill -9 of the (\w+)", output) == ["postmaster"]
    assert "invoices: 2" in output
    assert re.findall(r"the demo uses (\w+) delivery", output) == ["transactional"]
    topic = re.search(r"'(orders-\w+)'", output)[1]
    assert [message.key for message in judge.read(topic)] == ["ada", "cleo"]
    correlated = re.search(r"'(names-\w+)'", output)[1]
    assert [message.text for message in judge.read(correlated)] == ["A", "B"]


@pytest.mark.long
@pytest.mark.private_broker(NO_TRANSACTIONS | NO_RETENTION)
def test_the_demo_delivers_directly_to_a_default_broker_and_leaves_no_pin(broker, judge):
    output = run_demo("--service-url", broker.service_url)
    assert re.findall(r"the demo uses (\w+) delivery", output) == ["direct"]
    assert re.findall(r"kill -9 of the (\w+)", output) == ["postmaster"]
    assert "invoices: 2" in output
    assert re.search(r"pins: [1-9]", output)
    orders, invoices, names = (
        re.search(rf"'({name}-\w+)'", output)[1] for name in ("orders", "invoices", "names")
    )
    assert [message.key for message in judge.read(invoices)] == ["ada", "cleo"]
    subscriptions = [list(broker.admin.subscriptions(topic)) for topic in (orders, names)]
    assert subscriptions == [["billing"], ["directory"]]
    assert [name for name in broker.admin.subscriptions(invoices) if "pin" in name] == []
