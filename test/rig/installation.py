"""The extension, built from this checkout and installed in a temporary directory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig.paths import BUILD, CHECKOUT
from rig.processes import uninterrupted
from rig.progress import run_quietly


@dataclass(frozen=True)
class Installation:
    pg_config: str
    bindir: Path
    """Holds psql, initdb and the other programs."""
    postgres: Path
    """The one server program that sees the extension."""
    destdir: Path


def scratch_directory(purpose: str) -> "tempfile.TemporaryDirectory[str]":
    """A temporary directory whose parents the server's user can enter."""
    # Root's own temporary directory may be closed to others.
    parent = "/tmp" if os.geteuid() == 0 else None
    return tempfile.TemporaryDirectory(prefix=f"pg_pulsar-{purpose}-", dir=parent)


def make_command(pg_config: str, *arguments: str) -> list[str]:
    jobs = f"--jobs={len(os.sched_getaffinity(0))}"
    return ["make", "--silent", "-C", str(CHECKOUT), jobs, f"PG_CONFIG={pg_config}", *arguments]


def build(pg_config: str) -> None:
    """Runs make, from scratch if the last build was for another PostgreSQL."""
    target = run_quietly([pg_config, "--version", "--includedir-server"])
    record = BUILD / "built-for"
    if record.exists() and record.read_text() != target:
        run_quietly(make_command(pg_config, "clean"))
    BUILD.mkdir(exist_ok=True)
    record.write_text(target)
    run_quietly(make_command(pg_config))


@contextmanager
def staged_installation(pg_config: str) -> Iterator[Installation]:
    """Builds and installs, writing nothing into PostgreSQL's own directories."""
    build(pg_config)
    destdir = scratch_directory("install")
    try:
        run_quietly(make_command(pg_config, "install", f"DESTDIR={destdir.name}"))
        postgres = run_quietly([Path(__file__).with_name("overlay"), pg_config, destdir.name])
        bindir = run_quietly([pg_config, "--bindir"])
        yield Installation(
            pg_config, Path(bindir.strip()), Path(postgres.strip()), Path(destdir.name)
        )
    finally:
        with uninterrupted():
            destdir.cleanup()
