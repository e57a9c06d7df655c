"""A run from start to end: its servers, its measurements and its files."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from bench.chart import chart
from bench.comparison import compare
from bench.conditions import conditions_table
from bench.correlation import measure_correlation
from bench.decoding import measure_decoding
from bench.figures import medians
from bench.jvm import class_path
from bench.plan import Plan
from bench.reading import measure_reading
from bench.report import figures_table, ratios_table
from bench.scaling import measure_scaling
from bench.servers import full_speed_broker
from bench.tables import measure_tables
from bench.testbed import Testbed
from rig.broker import Broker, ExistingBroker
from rig.installation import Installation
from rig.jars import broker_jars
from rig.progress import step

_MEASURES = {"scaling": measure_scaling, "tables": measure_tables, "reading": measure_reading}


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


def _write(file: Path, *sections: str) -> None:
    file.write_text("\n\n".join(filter(None, sections)) + "\n")


def _run_with_broker(
    installation: Installation, arguments: Namespace, plan: Plan, report: Path
) -> None:
    with ExitStack() as cleanup:
        bed = _testbed(cleanup, installation, arguments)
        conditions = conditions_table(bed)
        if measure := _MEASURES.get(arguments.mode):
            # So a late failure leaves what has been measured.
            for tables in measure(bed, plan, arguments.names):
                _write(report, *tables, conditions)
        else:
            samples = compare(bed, plan, arguments.names)
            results = medians(samples)
            report.with_suffix(".svg").write_text(chart(results))
            _write(report, figures_table(results), ratios_table(samples), conditions)


def run(installation: Installation, arguments: Namespace) -> None:
    plan = Plan(arguments.contenders, arguments.rounds, arguments.warmup, arguments.scale)
    arguments.output.mkdir(parents=True, exist_ok=True)
    report = arguments.output / f"{arguments.mode}.md"
    if arguments.mode == "correlation":
        _write(report, *measure_correlation(installation, plan, dict(arguments.settings)))
    elif arguments.mode == "decoding":
        _write(report, *measure_decoding(installation, plan, dict(arguments.settings)))
    else:
        _run_with_broker(installation, arguments, plan, report)
    print(f"\n{report.read_text()}\nWritten to {report}")
