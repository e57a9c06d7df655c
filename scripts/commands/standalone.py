"""Running the suites that need no server: the programs of test/standalone.mk."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from commands.shown import run_shown
from commands.tally import Tally, tally_cmocka, tally_tap
from rig.building import build_directory, make
from rig.paths import CHECKOUT
from rig.progress import step

_SCHEDULES = 10_000
SEED = 1

# After this long, a program is taken to hang.
_UNIT_PROGRAM_SECONDS = 300


def build_standalone(
    pg_config: str, target: str, what: str, how: str = "with ASan and UBSan"
) -> Path:
    with step(f"Building {what}, {how}"):
        make(pg_config, target)
    return build_directory(pg_config) / target


def programs_of(directory: Path, sources: str) -> list[Path]:
    """By source, since the program of a deleted test may linger."""
    return [directory / source.stem for source in sorted(CHECKOUT.glob(sources))]


def capture(command: list[str | Path], settings: Mapping[str, str]) -> tuple[int, str]:
    result = subprocess.run(
        command,
        cwd=CHECKOUT,
        env={**os.environ, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return result.returncode, result.stdout


def run_unit(pg_config: str) -> Tally:
    total = Tally()
    for program in programs_of(
        build_standalone(pg_config, "unit", "the unit tests"), "test/unit/test_*.c"
    ):
        status, output = capture(
            ["timeout", "--foreground", str(_UNIT_PROGRAM_SECONDS), program],
            {"CMOCKA_MESSAGE_OUTPUT": "STDOUT"},
        )
        tally = tally_cmocka(output).given_status(status)
        if tally.failed:
            print(output, end="")
        print(f"{program.name:<28} {tally}", flush=True)
        total += tally
    return total.given_status(0)


def run_simulation(pg_config: str, seed: int | None, schedules: int | None) -> Tally:
    """Each schedule has a seed of its own, counting from `seed`.

    A given number of schedules is run without sanitizers, and on every core.
    """
    options = [f"--seed={seed or SEED}", f"--schedules={schedules or _SCHEDULES}"]
    if schedules is None:
        program = build_standalone(pg_config, "simulation", "the simulation")
    else:
        program = build_standalone(pg_config, "fast-simulation", "the simulation", how="optimized")
        options.append(f"--jobs={min(len(os.sched_getaffinity(0)), schedules)}")
    output: list[str] = []
    status = run_shown([program, *options], os.environ, record=output)
    return tally_tap("".join(output)).given_status(status)
