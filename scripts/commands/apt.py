"""Installing Debian packages without disturbing any PostgreSQL cluster on the machine."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path

from rig.errors import RigError
from rig.paths import cache
from rig.processes import uninterrupted
from rig.progress import run_quietly, step

_INSTALL = [
    *("apt-get", "install", "--yes", "--no-install-recommends", "--no-remove"),
    # Or asking for the headers would upgrade the server that is built from the same source.
    "--option=APT::Get::Upgrade-By-Source-Package=false",
    "--option=DPkg::Lock::Timeout=300",
]

# What packages' scripts call to create a cluster, and to start or stop one.
_SUPPRESSED_PROGRAMS = ("pg_createcluster", "invoke-rc.d", "deb-systemd-invoke")

_SERVER_UPGRADE = re.compile(r"^Inst (postgresql-(?:\d+|common)) \[", re.MULTILINE)


def is_available() -> bool:
    return shutil.which("apt-get") is not None


def _query(*command: str) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.run(command, capture_output=True, text=True, env=environment).stdout


def installed_version(package: str) -> str | None:
    answer = _query(
        "dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}\n", package
    )
    match = re.search(r"^installed (.+)", answer, re.MULTILINE)
    return match[1] if match else None


def _as_root(command: Sequence[str]) -> None:
    """Runs in our own session, because sudo's permission is tied to the terminal."""
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    # NEEDRESTART_SUSPEND: Ubuntu restarts the services whose libraries were upgraded.
    environment = ["env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1"]
    with uninterrupted():
        result = subprocess.run(
            [*sudo, *environment, *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if result.returncode != 0:
        raise RigError(f"`{' '.join(command)}` failed:\n{result.stdout[-3000:]}")


@functools.cache
def _refresh() -> None:
    if os.geteuid() != 0:
        print("Some packages are missing, and apt-get needs sudo.", file=sys.stderr)
        if not shutil.which("sudo") or subprocess.run(["sudo", "true"]).returncode != 0:
            raise RigError("installing the missing packages needs root or sudo")
    with step("Updating the package lists"):
        _as_root(["apt-get", "update"])


def offered_versions(package: str) -> list[str]:
    _refresh()
    lines = _query("apt-cache", "madison", package).splitlines()
    return [line.split("|")[1].strip() for line in lines if line.endswith("Packages")]


def dependencies(package: str) -> list[str]:
    _refresh()
    return re.findall(r"Depends: (\S+)", _query("apt-cache", "depends", package))


def unpack_program(package: str, destination: Path) -> None:
    """Takes one program from a package. Installing all of it could enable a service."""
    with (
        step(f"Unpacking {destination.name} from the package {package}"),
        tempfile.TemporaryDirectory(dir=destination.parent) as directory,
    ):
        run_quietly(["env", f"--chdir={directory}", "apt-get", "download", package])
        (archive,) = Path(directory).glob("*.deb")
        run_quietly(["dpkg-deb", "--extract", str(archive), directory])
        Path(directory, "usr/bin", destination.name).replace(destination)


def install(packages: Sequence[str]) -> None:
    """Installs packages, given as `name` or `name=version`."""
    announcement = f"About to install with apt-get: {' '.join(packages)}"
    lines = textwrap.wrap(announcement, 96, subsequent_indent="    ", break_on_hyphens=False)
    print(*lines, sep="\n", file=sys.stderr)
    _refresh()
    plan = run_quietly([*_INSTALL, "--simulate", *packages])
    if upgraded := _SERVER_UPGRADE.findall(plan):
        raise RigError(
            f"that would upgrade {' and '.join(upgraded)} under this machine's clusters."
            " Upgrade it when it suits you, or set PG_CONFIG to another PostgreSQL."
        )
    count = len(re.findall("^Inst ", plan, re.MULTILINE))
    with (
        step(f"Installing {count} packages, with dependencies"),
        tempfile.TemporaryDirectory(dir=cache()) as stubs,
    ):
        for program in _SUPPRESSED_PROGRAMS:
            stub = Path(stubs, program)
            stub.write_text("#!/bin/sh\n")
            stub.chmod(0o755)
        path = f"--option=DPkg::Path={stubs}:/usr/sbin:/usr/bin:/sbin:/bin"
        _as_root([*_INSTALL, path, *packages])
