"""scripts/test"""

import argparse
import os
import secrets
import shutil
import sys
import time

from bench.jvm import class_path, peer_jars_are_cached
from commands.entry import run_command
from commands.fuzz import run_fuzz
from commands.prerequisites import POSTGRES_VERSIONS, install_prerequisites
from commands.standalone import run_simulation, run_unit
from commands.suites import CORE_TESTS, SUITES, packages_for, run_e2e, run_installcheck
from commands.tally import Tally
from rig.assertions import ASSERTIONS_VARIABLE, asserting
from rig.errors import RigError
from rig.go_client import GO_CLIENT_VARIABLE, build_go_client
from rig.releases import DEFAULT_RELEASE, RELEASE_VARIABLE, RELEASES
from rig.sanitizers import SANITIZE_VARIABLE

_CHAOS_TEST = "test/e2e/test_chaos.py"
_CLUSTER_CHAOS_TEST = "test/e2e/test_cluster_chaos.py"
_BARRIER_TESTS = "test/e2e/test_barriers.py"
_JUDGE_TESTS = [f"test/e2e/test_table_{name}.py" for name in ("judges", "debezium")]
_PACKAGE_TESTS = "test/e2e/test_clean_system.py"
_LARGE_TESTS = [f"test/e2e/test_{name}.py" for name in ("memory", "parking", "receiving_costs")]

_SUITE_LIST = "\n".join(f"  {name:<12}{suite.about}" for name, suite in SUITES.items())

_EPILOG = f"""\
suites:
{_SUITE_LIST}

examples:
  scripts/test                       every suite
  scripts/test unit regress          two suites that need no broker
  scripts/test -- -x -k savepoint    e2e alone, with arguments for pytest
  scripts/test --assertions          the core set of e2e, with the extension's assertions on
  scripts/test --chaos 200           the chaos test alone, with 200 kills
  scripts/test --schedules 1000000   the simulation alone, at length
  scripts/test --pg 18 --pulsar 3.0  every suite, on other versions

Missing packages are installed with apt-get, through sudo unless you are root. Downloads are kept
in ~/.cache/pg_pulsar. Set PG_CONFIG to choose the PostgreSQL; none of its clusters is touched."""


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def _add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "longer runs, each of its own suite unless one is named"
    ).add_argument
    add("--chaos", metavar="N", type=_positive, help="the chaos test, with N kills")
    add(
        "--cluster-chaos",
        metavar="N",
        type=_positive,
        help="the chaos test on two brokers, with N kills in each of its runs",
    )
    add("--go-client", action="store_true", help="the tests of barriers, with the Go client too")
    add(
        "--packages",
        action="store_true",
        help="the Debian package and the PGXN archive, on a clean system; it needs root",
    )
    add(
        "--table-judges",
        action="store_true",
        help="the tests of whole tables against Debezium's engine and Pulsar's JDBC sink",
    )
    add("--long", action="store_true", help="e2e, with the tests that the default run leaves out")
    add("--schedules", metavar="N", type=_positive, help="the simulation, with N schedules")
    add("--fuzz-seconds", metavar="N", type=_positive, help="each fuzz target, for N seconds")
    add("--large", action="store_true", help="the tests of memory and costs, at full size")
    add(
        "--assertions",
        action="store_true",
        help="the core set of e2e, or the tests that you name, with the extension's assertions on",
    )
    add("--sanitize", action="store_true", help="e2e, with assertions and under ASan and UBSan")

    add = parser.add_argument
    add("--seed", metavar="S", type=_positive, help="the seed of the tests that draw at random")
    add(
        "--jobs",
        metavar="N",
        type=_positive,
        help="e2e tests to run at a time (default: three for each core, up to 12;"
        " one with arguments for pytest)",
    )

    add = parser.add_argument_group("servers").add_argument
    add(
        "--pg",
        type=int,
        choices=POSTGRES_VERSIONS,
        help="the version of PostgreSQL: the system's, or else conda-forge's, through micromamba",
    )
    add(
        "--upgrade-to",
        type=int,
        choices=POSTGRES_VERSIONS,
        help="the version that the tests of pg_upgrade go to (default: the same one)",
    )
    add("--pulsar", choices=RELEASES, help=f"the broker's version (default: {DEFAULT_RELEASE})")
    add(
        "--service-url",
        metavar="URL",
        default=os.environ.get("PULSAR_SERVICE_URL"),
        help="a broker of yours, for the tests that do not stop one; they leave their topics on it"
        " (default: $PULSAR_SERVICE_URL)",
    )
    add(
        "--admin-url",
        metavar="URL",
        default=os.environ.get("PULSAR_ADMIN_URL"),
        help="that broker's HTTP address (default: $PULSAR_ADMIN_URL)",
    )


def _implied_suites(arguments: argparse.Namespace) -> list[str]:
    implied = {
        "simulation": arguments.schedules,
        "fuzz": arguments.fuzz_seconds,
        "e2e": arguments.pytest or arguments.assertions or arguments.sanitize or arguments.long,
    }
    return [suite for suite, asked in implied.items() if asked] or list(SUITES)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/test",
        usage="%(prog)s [options] [suite ...] [-- pytest-argument ...]",
        description="Runs pg_pulsar's tests on throwaway servers.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="suite", help="default: all of them")
    _add_options(parser)
    words = sys.argv[1:]
    divide = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_intermixed_args(words[:divide])
    arguments.pytest = words[divide + 1 :]
    for option, is_given, words in (
        ("--chaos", arguments.chaos, [_CHAOS_TEST, "--capture=no"]),
        ("--cluster-chaos", arguments.cluster_chaos, [_CLUSTER_CHAOS_TEST, "--capture=no"]),
    ):
        if is_given:
            if set(arguments.suites) - {"e2e"}:
                parser.error(f"{option} runs the chaos test alone, so name no other suite")
            arguments.pytest = [*words, *arguments.pytest]
    if arguments.go_client and not arguments.suites:
        arguments.pytest = [_BARRIER_TESTS, *arguments.pytest]
    if arguments.table_judges and not arguments.suites:
        arguments.pytest = [*_JUDGE_TESTS, *arguments.pytest]
    if arguments.packages and not arguments.suites:
        arguments.pytest = [_PACKAGE_TESTS, *arguments.pytest]
    if arguments.large and not arguments.suites:
        arguments.pytest = [*_LARGE_TESTS, "--capture=no", *arguments.pytest]
    runs_the_core = arguments.assertions and not arguments.suites and not arguments.pytest
    arguments.suites = arguments.suites or _implied_suites(arguments)
    for suite in arguments.suites:
        if suite not in SUITES:
            parser.error(f"unknown suite '{suite}': choose from {', '.join(SUITES)}")
    if bool(arguments.service_url) != bool(arguments.admin_url):
        parser.error("--service-url and --admin-url go together")
    # The tests mostly wait.
    parallel = min(3 * len(os.sched_getaffinity(0)), 12)
    arguments.jobs = arguments.jobs or (1 if arguments.pytest else parallel)
    if runs_the_core:
        arguments.pytest = list(CORE_TESTS)
    return arguments


def _e2e_settings(arguments: argparse.Namespace) -> dict[str, str]:
    seed = arguments.seed or 1 + secrets.randbelow(10**9)
    print(f"To draw the same random choices again: --seed {seed}", flush=True)
    settings = {
        "PULSAR_SERVICE_URL": arguments.service_url or "",
        "PULSAR_ADMIN_URL": arguments.admin_url or "",
        "PG_PULSAR_SEED": str(seed),
    }
    if arguments.chaos:
        settings["PG_PULSAR_CHAOS_KILLS"] = str(arguments.chaos)
    if arguments.cluster_chaos:
        settings["PG_PULSAR_CLUSTER_KILLS"] = str(arguments.cluster_chaos)
    if arguments.go_client:
        settings[GO_CLIENT_VARIABLE] = str(build_go_client())
    if arguments.table_judges:
        class_path()
        settings["PG_PULSAR_TABLE_JUDGES"] = "1"
    if arguments.packages:
        settings["PG_PULSAR_PACKAGES"] = "1"
    if arguments.large:
        settings["PG_PULSAR_LARGE"] = "1"
    if arguments.upgrade_to:
        settings["PG_PULSAR_UPGRADE_TO"] = install_prerequisites(
            broker=False, python=False, postgres=arguments.upgrade_to
        )
    return settings


def _run_e2e(pg_config: str, arguments: argparse.Namespace) -> Tally:
    settings = _e2e_settings(arguments)
    if arguments.pytest or asserting():
        return run_e2e(pg_config, settings, arguments.jobs, arguments.pytest)
    marks = [] if arguments.long else ["-m", "not long"]
    others = [f"--ignore={file}" for file in CORE_TESTS]
    tally = run_e2e(pg_config, settings, arguments.jobs, [*marks, *others])
    print("\nThe core set, with the extension's assertions on", flush=True)
    os.environ[ASSERTIONS_VARIABLE] = "1"
    try:
        return tally + run_e2e(pg_config, settings, arguments.jobs, CORE_TESTS)
    finally:
        del os.environ[ASSERTIONS_VARIABLE]


def _run_suite(suite: str, pg_config: str, arguments: argparse.Namespace) -> Tally:
    print(f"\n== {suite}: {SUITES[suite].about}", flush=True)
    match suite:
        case "unit":
            return run_unit(pg_config)
        case "simulation":
            return run_simulation(pg_config, arguments.seed, arguments.schedules)
        case "fuzz":
            return run_fuzz(pg_config, arguments.seed, arguments.fuzz_seconds)
        case "e2e":
            return _run_e2e(pg_config, arguments)
        case _:
            return run_installcheck(pg_config, suite)


def _could_not_run(error: Exception) -> Tally:
    print(f"error: {error}", file=sys.stderr)
    return Tally(failed=1)


def main() -> int:
    arguments = _parse_arguments()
    suites = [suite for suite in SUITES if suite in arguments.suites]
    # Through the environment, these reach the rig in every process.
    if arguments.pulsar:
        os.environ[RELEASE_VARIABLE] = arguments.pulsar
    if arguments.assertions:
        os.environ[ASSERTIONS_VARIABLE] = "1"
    if arguments.sanitize:
        os.environ[SANITIZE_VARIABLE] = "1"
    needs_maven = arguments.table_judges and not peer_jars_are_cached() and not shutil.which("mvn")
    extra = [*packages_for(suites), *(["maven"] if needs_maven else [])]
    try:
        pg_config = install_prerequisites(
            broker="e2e" in suites,
            python="e2e" in suites,
            e2e="e2e" in suites,
            extra=[*extra, *(["debootstrap"] if arguments.packages else [])],
            postgres=arguments.pg,
        )
    except RigError as error:
        print(_could_not_run(error))
        return 1

    total, summary = Tally(), []
    for suite in suites:
        started = time.monotonic()
        try:
            tally = _run_suite(suite, pg_config, arguments)
        except (RigError, OSError) as error:
            tally = _could_not_run(error)
        total += tally
        verdict = "FAILED" if tally.failed else "ok"
        count, seconds = tally.passed + tally.failed, time.monotonic() - started
        summary.append(f"{suite:<12}{verdict:<8}{tally.passed} of {count}, in {seconds:.0f} s")
    print("", *summary, total, sep="\n")
    return 1 if total.failed else 0


if __name__ == "__main__":
    run_command(main)
