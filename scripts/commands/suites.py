"""The suites of tests, and running those that need servers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from commands.environment import python_environment
from commands.shown import run_shown
from commands.tally import Tally, tally_junit, tally_pg_regress
from rig import neighbours
from rig.broker import Broker, archive_classes
from rig.building import build, build_directory, is_from_conda, make_command
from rig.cluster import Cluster
from rig.installation import staged_installation
from rig.jars import broker_jars, proxy_jars
from rig.progress import run_quietly, step
from rig.releases import RELEASES, chosen_release
from rig.sanitizers import sanitizing


@dataclass(frozen=True)
class Suite:
    about: str
    packages: tuple[str, ...] = ()


SUITES = {
    "unit": Suite("C unit tests, under ASan and UBSan", ("libcmocka-dev",)),
    "simulation": Suite(
        "delivery and recovery against a model broker, and planted bugs", ("libcmocka-dev",)
    ),
    "fuzz": Suite("every parser, with libFuzzer", ("clang", "libclang-rt-dev")),
    "regress": Suite("SQL tests, with pg_regress"),
    "isolation": Suite("concurrency specs, with pg_isolation_regress"),
    "e2e": Suite(
        "end-to-end tests, against a real Pulsar broker", ("openssl", *neighbours.PACKAGES)
    ),
}

# The core set: the end-to-end tests that run with assertions, and are worth repeating elsewhere.
CORE_TESTS = (
    "test/e2e/test_acks.py",
    "test/e2e/test_assertions.py",
    "test/e2e/test_atomicity.py",
    "test/e2e/test_batches.py",
    "test/e2e/test_blocked.py",
    "test/e2e/test_consumers.py",
    "test/e2e/test_copies.py",
    "test/e2e/test_crashes.py",
    "test/e2e/test_ddl.py",
    "test/e2e/test_dead_letters.py",
    "test/e2e/test_direct.py",
    "test/e2e/test_durability.py",
    "test/e2e/test_failover.py",
    "test/e2e/test_faulty_link.py",
    "test/e2e/test_grouping.py",
    "test/e2e/test_inbox.py",
    "test/e2e/test_independent_topics.py",
    "test/e2e/test_joining.py",
    "test/e2e/test_large_transactions.py",
    "test/e2e/test_messages.py",
    "test/e2e/test_mode_changes.py",
    "test/e2e/test_receiving.py",
    "test/e2e/test_reservations.py",
    "test/e2e/test_staging.py",
    "test/e2e/test_traps.py",
    "test/e2e/test_two_phase.py",
    "test/e2e/test_witness_history.py",
)


def packages_for(suites: Iterable[str]) -> list[str]:
    return sorted({package for suite in suites for package in SUITES[suite].packages})


def run_installcheck(pg_config: str, suite: str) -> Tally:
    """`suite` is regress or isolation."""
    with ExitStack() as servers:
        with step("Building the extension and starting a throwaway PostgreSQL"):
            installation = servers.enter_context(staged_installation(pg_config))
            cluster = servers.enter_context(Cluster(installation))
        output: list[str] = []
        status = run_shown(
            make_command(pg_config, "installcheck", f"DESTDIR={installation.destdir}"),
            cluster.environment() | {"SUITES": suite},
            record=output,
        )
        log = build_directory(pg_config) / f"{suite}.log"
        log.write_text(cluster.log())
        if crashes := cluster.crashes():
            print("The server crashed:", *crashes, sep="\n")
        tally = tally_pg_regress("".join(output)).given_status(status or len(crashes))
        if tally.failed:
            print(f"The server's log is {log}")
        return tally


def _impossible_tests(pg_config: str) -> dict[str, str]:
    """Those that need something of the chosen servers which they lack, with the reason."""
    tests = {}
    mariadb = "test_correlation.py::test_mariadb_through_mysql_fdw"
    if is_from_conda(pg_config):
        tests[mariadb] = "this build has no mysql_fdw"
        tests["test_packaging.py::test_the_archive_runs"] = (
            "this build needs compiler flags of ours"
        )
    elif sanitizing():
        tests[mariadb] = "mysql_fdw loads a library with RTLD_DEEPBIND, which ASan refuses"
    version, localedir = run_quietly([pg_config, "--version", "--localedir"]).splitlines()
    if version < "PostgreSQL 18":
        tests["test_control_path.py"] = "extension_control_path came with PostgreSQL 18"
    if version.startswith("PostgreSQL 14"):
        tests["test_publications.py::test_a_replicated_commit_prepared_is_delivered"] = (
            "PostgreSQL 14 does not replicate in two phases"
        )
    if not any(Path(localedir).glob("ru/LC_MESSAGES/postgres-*.mo")):
        tests["test_good_citizen.py::test_nor_does_its_severity"] = "this build has no translations"
    if chosen_release() is RELEASES["3.0"]:
        tests["test_staging.py::test_a_commit_after_an_administrator_has_aborted_it"] = (
            "an administrator of Pulsar 3.0 cannot abort a transaction"
        )
        tests["test_direct.py::test_nothing_overtakes_a_message_that_is_refused[delay]"] = (
            "Pulsar 3.0 has no limit on delays"
        )
    if chosen_release() in (RELEASES["3.0"], RELEASES["4.0"]):
        tests["test_lag.py::test_what_was_compacted_away_makes_no_lag"] = (
            "this Pulsar counts one entry too few in a compacted subscription's backlog"
        )
    return tests


def run_e2e(
    pg_config: str, settings: Mapping[str, str], jobs: int, pytest_arguments: Sequence[str]
) -> Tally:
    """`settings` are environment variables for the tests."""
    python = python_environment() / "python"
    broker_jars()
    proxy_jars()
    with step("Building the extension"):
        build(pg_config)
    report = build_directory(pg_config) / "e2e.xml"
    report.unlink(missing_ok=True)
    command = [str(python), "-m", "pytest", f"--junit-xml={report}"]
    for test, reason in _impossible_tests(pg_config).items():
        print(f"Leaving out {test}: {reason}", flush=True)
        command.append(f"--deselect=test/e2e/{test}")
    environment = {**os.environ, **settings, "PG_CONFIG": pg_config}
    with ExitStack() as servers:
        if jobs > 1:
            command += [f"--numprocesses={jobs}", "--dist=loadgroup"]
        if jobs > 1 and not environment["PULSAR_SERVICE_URL"]:
            archive_classes()
            with step("Starting the broker that the tests share"):
                broker = servers.enter_context(Broker())
            environment["PULSAR_SERVICE_URL"] = broker.service_url
            environment["PULSAR_ADMIN_URL"] = broker.admin.url
        status = run_shown([*command, *pytest_arguments], environment)
    return tally_junit(report).given_status(status)
