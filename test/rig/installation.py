"""The extension, built from this checkout and installed in a temporary directory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig.building import build, is_from_conda, make_command
from rig.processes import uninterrupted
from rig.progress import run_quietly
from rig.sanitizers import preload_sanitizers, sanitizing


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


def _relocate(postgres: Path, pg_config: str, destdir: str) -> None:
    """conda's programs look for their files at fixed paths, with room left for longer ones."""
    program = postgres.read_bytes()
    for path in run_quietly([pg_config, "--pkglibdir", "--sharedir"]).splitlines():
        padded, staged = f"\0{path}{chr(0) * len(destdir)}\0", f"\0{destdir}{path}\0"
        program = program.replace(padded.encode(), staged.encode())
    postgres.write_bytes(program)


@contextmanager
def staged_installation(pg_config: str) -> Iterator[Installation]:
    """Builds and installs, writing nothing into PostgreSQL's own directories."""
    build(pg_config)
    destdir = scratch_directory("install")
    try:
        run_quietly(make_command(pg_config, "install", f"DESTDIR={destdir.name}"))
        overlay = run_quietly([Path(__file__).with_name("overlay"), pg_config, destdir.name])
        postgres = Path(overlay.strip())
        if is_from_conda(pg_config):
            _relocate(postgres, pg_config, destdir.name)
        if sanitizing():
            preload_sanitizers(postgres)
        bindir = run_quietly([pg_config, "--bindir"])
        yield Installation(pg_config, Path(bindir.strip()), postgres, Path(destdir.name))
    finally:
        with uninterrupted():
            destdir.cleanup()
