"""A run from start to end: its servers, its measurements and its files."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from bench.chart import chart
from bench.comparison import compare
from bench.conditions import conditions_table
from bench.jvm import class_path
from bench.plan import Plan
from bench.report import figures_table, ratios_table
from bench.servers import full_speed_broker
from bench.testbed import Testbed
from rig.broker import Broker, ExistingBroker
from rig.installation import Installation
from rig.jars import broker_jars
from rig.progress import step


def _testbed(cleanup: ExitStack, installation: Installation, arguments: Namespace) -> Testbed:
    class_path()
    broker: Broker | ExistingBroker
    if arguments.service_url:
        broker = ExistingBroker(arguments.service_url, arguments.admin_url)
    else:
        broker_jars()
        with step("Starting a throwaway Pulsar broker"):
            broker = cleanup.enter_context(full_speed_broker())
    with step("Starting a throwaway PostgreSQL"):
        return Testbed(cleanup, installation, broker, dict(arguments.settings))


def _publish(file: Path, *sections: str) -> None:
    text = "\n\n".join(filter(None, sections)) + "\n"
    file.write_text(text)
    print(f"\n{text}\nWritten to {file}")


def run(installation: Installation, arguments: Namespace) -> None:
    plan = Plan(arguments.contenders, arguments.rounds, arguments.warmup, arguments.scale)
    output: Path = arguments.output
    output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        bed = _testbed(cleanup, installation, arguments)
        conditions = conditions_table(bed)
        results = compare(bed, plan, arguments.names)
        (output / "comparison.svg").write_text(chart(results))
        tables = figures_table(results), ratios_table(results)
        _publish(output / "comparison.md", *tables, conditions)
