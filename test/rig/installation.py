"""The extension, built from this checkout and installed in a temporary directory."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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

    @property
    def major(self) -> int:
        return int(re.findall(r"\d+", run_quietly([self.pg_config, "--version"]))[0])

    def staged_bindir(self) -> Path:
        """All the programs, with a pg_ctl that starts the server which sees the extension."""
        programs = self.postgres.parent
        for program in self.bindir.iterdir():
            if not (programs / program.name).exists():
                if program.name == "pg_ctl":  # It looks next to itself, following links.
                    shutil.copy(program, programs)
                else:
                    (programs / program.name).symlink_to(program)
        return programs


def scratch_directory(purpose: str) -> "tempfile.TemporaryDirectory[str]":
    """A temporary directory whose parents the server's user can enter."""
    # Root's own temporary directory may be closed to others.
    parent = "/tmp" if os.geteuid() == 0 else None
    return tempfile.TemporaryDirectory(prefix=f"pg_pulsar-{purpose}-", dir=parent)


def _overlay(pg_config: str, destdir: str) -> Path:
    return Path(run_quietly([Path(__file__).with_name("overlay"), pg_config, destdir]).strip())


def _link_unless_staged(original: str, link: str) -> None:
    with suppress(FileExistsError):
        Path(link).symlink_to(original)


def _conda_overlay(pg_config: str, destdir: str) -> Path:
    """conda's server looks for its files at fixed paths, with room left for longer ones."""
    bindir, *paths = run_quietly([pg_config, "--bindir", "--pkglibdir", "--sharedir"]).splitlines()
    program = Path(bindir, "postgres").read_bytes()
    for path in paths:
        shutil.copytree(path, destdir + path, copy_function=_link_unless_staged, dirs_exist_ok=True)
        padded, staged = f"\0{path}{chr(0) * len(destdir)}\0", f"\0{destdir}{path}\0"
        program = program.replace(padded.encode(), staged.encode())
    postgres = Path(destdir + bindir, "postgres")
    postgres.parent.mkdir()
    postgres.write_bytes(program)
    postgres.chmod(0o755)
    run_quietly(["chmod", "-R", "a+rX", destdir])
    return postgres


def installation_in(destdir: str, pg_config: str) -> Installation:
    """Of the extension that is already installed under `destdir`."""
    overlay = _conda_overlay if is_from_conda(pg_config) else _overlay
    postgres = overlay(pg_config, destdir)
    if sanitizing():
        preload_sanitizers(postgres)
    bindir = run_quietly([pg_config, "--bindir"])
    return Installation(pg_config, Path(bindir.strip()), postgres, Path(destdir))


@contextmanager
def staged_installation(pg_config: str) -> Iterator[Installation]:
    """Builds and installs, writing nothing into PostgreSQL's own directories."""
    build(pg_config)
    destdir = scratch_directory("install")
    try:
        run_quietly(make_command(pg_config, "install", f"DESTDIR={destdir.name}"))
        yield installation_in(destdir.name, pg_config)
    finally:
        with uninterrupted():
            destdir.cleanup()
