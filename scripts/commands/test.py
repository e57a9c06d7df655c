"""scripts/test"""

import argparse
import os
import sys

from commands.entry import run_command
from commands.prerequisites import install_prerequisites
from commands.suites import run_e2e, run_installcheck, run_unit
from commands.tally import Tally
from rig.errors import RigError

_SUITES = {
    "unit": "C unit tests, under ASan and UBSan",
    "regress": "SQL tests, with pg_regress",
    "isolation": "concurrency specs, with pg_isolation_regress",
    "e2e": "end-to-end tests, against a real Pulsar broker",
}

_CHAOS_TEST = "test/e2e/test_chaos.py"

_SUITE_LIST = "\n".join(f"  {name:<11}{what}" for name, what in _SUITES.items())

_EPILOG = f"""\
suites:
{_SUITE_LIST}

examples:
  scripts/test                       everything
  scripts/test unit regress          two suites that need no broker
  scripts/test -- -x -k savepoint    e2e alone, with arguments for pytest
  scripts/test --chaos 200           the chaos test alone, with 200 kills

Missing packages are installed with apt-get, through sudo unless you are root. Downloads are kept
in ~/.cache/pg_pulsar. Set PG_CONFIG to choose the PostgreSQL; none of its clusters is touched."""


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/test",
        usage="%(prog)s [options] [suite ...] [-- pytest-argument ...]",
        description="Runs pg_pulsar's tests on throwaway servers.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="suite", help="default: all of them")
    parser.add_argument(
        "--chaos", metavar="N", type=_positive, help="run only the chaos test, with N kills"
    )
    parser.add_argument(
        "--seed", metavar="S", type=_positive, help="the seed of the tests that draw at random"
    )
    parser.add_argument(
        "--large", action="store_true", help="run the tests that scale up at their full size"
    )
    parser.add_argument(
        "--service-url",
        metavar="URL",
        default=os.environ.get("PULSAR_SERVICE_URL"),
        help="a broker of yours, for the tests that do not stop one; they leave their topics on it"
        " (default: $PULSAR_SERVICE_URL)",
    )
    parser.add_argument(
        "--admin-url",
        metavar="URL",
        default=os.environ.get("PULSAR_ADMIN_URL"),
        help="that broker's HTTP address (default: $PULSAR_ADMIN_URL)",
    )
    words = sys.argv[1:]
    divide = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_intermixed_args(words[:divide])
    arguments.pytest = words[divide + 1 :]
    if arguments.chaos:
        if set(arguments.suites) - {"e2e"}:
            parser.error("--chaos runs the chaos test alone, so name no other suite")
        arguments.pytest = [_CHAOS_TEST, "--capture=no", *arguments.pytest]
    arguments.suites = arguments.suites or (["e2e"] if arguments.pytest else list(_SUITES))
    for suite in arguments.suites:
        if suite not in _SUITES:
            parser.error(f"unknown suite '{suite}': choose from {', '.join(_SUITES)}")
    if bool(arguments.service_url) != bool(arguments.admin_url):
        parser.error("--service-url and --admin-url go together")
    return arguments


def _e2e_settings(arguments: argparse.Namespace) -> dict[str, str]:
    settings = {
        "PULSAR_SERVICE_URL": arguments.service_url or "",
        "PULSAR_ADMIN_URL": arguments.admin_url or "",
    }
    if arguments.chaos:
        settings["PG_PULSAR_CHAOS_KILLS"] = str(arguments.chaos)
    if arguments.seed:
        settings["PG_PULSAR_SEED"] = str(arguments.seed)
    if arguments.large:
        settings["PG_PULSAR_LARGE"] = "1"
    return settings


def _run_suite(suite: str, pg_config: str, arguments: argparse.Namespace) -> Tally:
    print(f"\n== {suite}: {_SUITES[suite]}", flush=True)
    if suite == "unit":
        return run_unit(pg_config)
    if suite == "e2e":
        return run_e2e(pg_config, _e2e_settings(arguments), arguments.pytest)
    return run_installcheck(pg_config, suite)


def _could_not_run(error: Exception) -> Tally:
    print(f"error: {error}", file=sys.stderr)
    return Tally(failed=1)


def main() -> int:
    arguments = _parse_arguments()
    suites = [suite for suite in _SUITES if suite in arguments.suites]
    try:
        pg_config = install_prerequisites(
            broker="e2e" in suites,
            python="e2e" in suites,
            extra=["libcmocka-dev"] if "unit" in suites else [],
        )
    except RigError as error:
        print(_could_not_run(error))
        return 1

    tallies = {}
    for suite in suites:
        try:
            tallies[suite] = _run_suite(suite, pg_config, arguments)
        except (RigError, OSError) as error:
            tallies[suite] = _could_not_run(error)

    print()
    for suite, tally in tallies.items():
        verdict = "FAILED" if tally.failed else "ok"
        print(f"{suite:<11}{verdict:<8}{tally.passed} of {tally.passed + tally.failed}")
    total = sum(tallies.values(), Tally())
    print(total)
    return 1 if total.failed else 0


if __name__ == "__main__":
    run_command(main)
