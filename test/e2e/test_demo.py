"""scripts/demo, against the tests' broker."""

import re
import subprocess

from rig.paths import CHECKOUT


def test_the_demo_succeeds_and_ends_at_a_prompt(broker, judge):
    result = subprocess.run(
        [CHECKOUT / "scripts/demo", "--service-url", broker.service_url, "--shell"],
        input="SELECT 'invoices: ' || count(*) FROM invoices;",
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "invoices: 1" in result.stdout
    topic = re.search(r"'(orders-\w+)'", result.stdout)[1]
    assert [message.key for message in judge.read(topic)] == ["ada"]
