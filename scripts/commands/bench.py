"""scripts/bench"""

import argparse
import math
import shutil
from contextlib import ExitStack
from pathlib import Path

from bench.contenders import CONTENDERS, EXTENSION, WORKLOADS
from bench.jvm import peer_jars_are_cached
from commands.entry import run_command
from commands.environment import restart_with_packages
from commands.prerequisites import install_prerequisites
from rig.cluster import forget_libpq_variables
from rig.installation import staged_installation
from rig.paths import BUILD
from rig.progress import step

# In the order of running: the first needs a quiet relay, and the last burdens the broker for good.
_MEASURES = ("idle", "overhead", "clients", "bulk", "backlog", "independence", "steady", "topics")

_RACES = ("snapshot", "stream", "sink")

_MODES = ("scaling", "tables", "reading", "correlation", "decoding")

_CONTENDER_LIST = "\n".join(f"  {name:<10}{about.title}" for name, about in CONTENDERS.items())

_USAGE = """\
%(prog)s [workload ...] [options]
       %(prog)s scaling [measure ...] [options]
       %(prog)s tables [race ...] [options]
       %(prog)s reading [options]
       %(prog)s correlation|decoding [--rounds N] [--scale X] [--set NAME=VALUE]"""

_EPILOG = f"""\
workloads: {", ".join(WORKLOADS)}
measures:  {", ".join(_MEASURES)}
races:     {", ".join(_RACES)}

contenders:
{_CONTENDER_LIST}

examples:
  scripts/bench                                    the whole comparison
  scripts/bench commits --contenders mixed,poller  a part of it
  scripts/bench --scale 0.1 --rounds 1 --warmup 0  only to see that it works
  scripts/bench scaling clients backlog            pg_pulsar alone, as the work grows
  scripts/bench tables                             publish_table and create_sink beside Debezium
  scripts/bench tables snapshot --scale 5          with five million rows instead of one
  scripts/bench reading                            scans beside the Java client's Reader
  scripts/bench correlation                        the cost of txn_cud
  scripts/bench decoding                           the cost of decode

Missing packages are installed with apt-get, through sudo unless you are root. Downloads are kept
in ~/.cache/pg_pulsar. Set PG_CONFIG to choose the PostgreSQL; none of its clusters is touched.
The servers keep their data in the temporary directory, which should be on a real disk."""


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    return name, value


def _add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", help=argparse.SUPPRESS)
    add(
        "--contenders",
        metavar="A,B",
        nargs="+",
        help="default: all; for scaling, mixed (it takes default too)",
    )
    add(
        "--rounds",
        metavar="N",
        type=int,
        help="rounds for the median (default: 5; 3 for tables, 1 for scaling)",
    )
    add("--warmup", metavar="N", type=int, default=3, help="rounds before those (default: 3)")
    add("--scale", metavar="X", type=float, default=1, help="multiplies sizes and durations")
    add(
        "--set",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        default=[],
        dest="settings",
        help="a setting of PostgreSQL; may be repeated",
    )
    add("--output", metavar="DIR", type=Path, default=BUILD / "bench", help="default: build/bench")
    add("--service-url", metavar="URL", help="a broker of yours; the run deletes its own topics")
    add("--admin-url", metavar="URL", help="that broker's HTTP address")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        usage=_USAGE,
        description="Measures pg_pulsar beside the tools that it replaces, on throwaway servers.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_options(parser)
    arguments = parser.parse_intermixed_args()

    def chosen(given: list[str], known: tuple[str, ...], default: tuple[str, ...]) -> list[str]:
        if unknown := [name for name in given if name not in known]:
            choice = f": choose from {', '.join(known)}" if known else ""
            parser.error(f"'{unknown[0]}' does not apply here{choice}")
        return [name for name in known if name in (given or default)]

    names: list[str] = arguments.names
    arguments.mode = names.pop(0) if names and names[0] in _MODES else "comparison"
    contenders = [name for word in arguments.contenders or [] for name in word.split(",")]
    if arguments.mode == "comparison":
        arguments.names = chosen(names, (*WORKLOADS,), (*WORKLOADS,))
        entered = tuple(c for c in CONTENDERS if any(c in WORKLOADS[w] for w in arguments.names))
        arguments.contenders = chosen(contenders, entered, entered)
    elif arguments.mode == "scaling":
        arguments.names = chosen(names, _MEASURES, _MEASURES)
        arguments.contenders = chosen(contenders, EXTENSION, ("mixed",))
    elif arguments.mode == "tables":
        arguments.names = chosen(names, _RACES, _RACES)
        chosen(contenders, (), ())
    else:
        chosen(names + contenders, (), ())
    if arguments.rounds is None:
        arguments.rounds = {"tables": 3, "scaling": 1}.get(arguments.mode, 5)
    if arguments.rounds < 1 or arguments.warmup < 0 or not 0 < arguments.scale < math.inf:
        parser.error("--rounds and --scale must be positive, and --warmup not negative")
    if bool(arguments.service_url) != bool(arguments.admin_url):
        parser.error("--service-url and --admin-url go together")
    return arguments


def main() -> int:
    arguments = _parse_arguments()
    java = arguments.mode in ("comparison", "scaling", "tables", "reading")
    broker = arguments.mode != "correlation"
    maven = java and not peer_jars_are_cached() and not shutil.which("mvn")
    pg_config = install_prerequisites(
        broker=broker, python=True, javac=java, extra=["maven"] if maven else []
    )
    restart_with_packages("commands.bench")
    from bench.run import run  # Needs those packages.

    forget_libpq_variables()
    with ExitStack() as cleanup:
        with step("Building pg_pulsar"):
            installation = cleanup.enter_context(staged_installation(pg_config))
        run(installation, arguments)
    return 0


if __name__ == "__main__":
    run_command(main)
