"""scripts/demo, with a broker of its own and with the tests'."""

import re
import subprocess

from rig.paths import CHECKOUT


def run_demo(*arguments):
    result = subprocess.run(
        [CHECKOUT / "scripts/demo", *arguments, "--shell"],
        input="SELECT 'invoices: ' || count(*) FROM invoices;",
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_demo_kills_each_side_and_ends_at_a_prompt():
    output = run_demo()
    assert re.findall(r"kill -9 of the (\w+)", output) == ["postmaster", "broker"]
    assert "invoices: 3" in output


def test_the_demo_spares_a_broker_that_is_not_its_own(broker, judge):
    output = run_demo("--service-url", broker.service_url)
    assert re.findall(r"kill -9 of the (\w+)", output) == ["postmaster"]
    assert "invoices: 2" in output
    topic = re.search(r"'(orders-\w+)'", output)[1]
    assert [message.key for message in judge.read(topic)] == ["ada", "cleo"]
    correlated = re.search(r"'(names-\w+)'", output)[1]
    assert [message.text for message in judge.read(correlated)] == ["A", "B"]
