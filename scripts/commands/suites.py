"""Running each suite of tests."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from commands.environment import python_environment
from commands.tally import Tally, tally_cmocka, tally_junit, tally_pg_regress
from rig.cluster import Cluster
from rig.installation import make_command, staged_installation
from rig.jars import broker_jars
from rig.paths import BUILD, CHECKOUT
from rig.processes import uninterrupted
from rig.progress import run_quietly, step

_UNIT_PROGRAM_SECONDS = 300


def _run(
    command: Sequence[str | Path], env: Mapping[str, str], *, record: list[str] | None = None
) -> int:
    """Shows a command's output, and keeps it in `record`. If interrupted, lets it clean up."""
    process = subprocess.Popen(
        command,
        cwd=CHECKOUT,
        env=env,
        stdout=None if record is None else subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        # Out of the terminal's reach, so that one Ctrl-C interrupts it once.
        start_new_session=True,
    )
    try:
        if record is not None and process.stdout is not None:
            for line in process.stdout:
                print(line, end="", flush=True)
                record.append(line)
        return process.wait()
    except BaseException:
        with uninterrupted(), suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
            process.communicate()
        raise


def run_unit(pg_config: str) -> Tally:
    with step("Building the unit tests, with ASan and UBSan"):
        run_quietly(make_command(pg_config, "unit"))
    total = Tally()
    # By source, since the program of a deleted test may linger.
    for source in sorted(CHECKOUT.glob("test/unit/test_*.c")):
        result = subprocess.run(
            ["timeout", "--foreground", str(_UNIT_PROGRAM_SECONDS), BUILD / "unit" / source.stem],
            cwd=CHECKOUT,
            env=os.environ | {"CMOCKA_MESSAGE_OUTPUT": "STDOUT"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        tally = tally_cmocka(result.stdout).given_status(result.returncode)
        if tally.failed:
            print(result.stdout, end="")
        print(f"{source.stem:<28} {tally}", flush=True)
        total += tally
    return total.given_status(0)


def run_installcheck(pg_config: str, suite: str) -> Tally:
    """`suite` is regress or isolation."""
    with ExitStack() as servers:
        with step("Building the extension and starting a throwaway PostgreSQL"):
            installation = servers.enter_context(staged_installation(pg_config))
            cluster = servers.enter_context(Cluster(installation))
        output: list[str] = []
        status = _run(
            make_command(pg_config, "installcheck", f"DESTDIR={installation.destdir}"),
            cluster.environment() | {"SUITES": suite},
            record=output,
        )
        log = BUILD / f"{suite}.log"
        log.write_text(cluster.log())
        if crashes := cluster.crashes():
            print("The server crashed:", *crashes, sep="\n")
        tally = tally_pg_regress("".join(output)).given_status(status or len(crashes))
        if tally.failed:
            print(f"The server's log is {log}")
        return tally


def run_e2e(pg_config: str, settings: Mapping[str, str], pytest_arguments: Sequence[str]) -> Tally:
    """`settings` are environment variables for the tests."""
    python = python_environment() / "python"
    broker_jars()
    report = BUILD / "e2e.xml"
    report.unlink(missing_ok=True)
    status = _run(
        [python, "-m", "pytest", f"--junit-xml={report}", *pytest_arguments],
        {**os.environ, **settings, "PG_CONFIG": pg_config},
    )
    return tally_junit(report).given_status(status)
