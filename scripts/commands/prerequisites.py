"""Which system packages a command needs, and which PostgreSQL it builds for."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from commands import apt
from commands.conda import conda_postgres
from rig.errors import RigError
from rig.jars import jars_are_cached
from rig.java import can_compile, find_java
from rig.progress import run_quietly
from rig.promtool import promtool
from rig.releases import chosen_release

POSTGRES_VERSIONS = range(14, 19)

_OLDEST_POSTGRES = POSTGRES_VERSIONS[0]
_JAVA_VERSIONS = (17, 21, 25)
_DEBIAN_POSTGRES = Path("/usr/lib/postgresql")

_BUILD_PACKAGES = (
    "build-essential",
    "pkg-config",
    "protobuf-c-compiler",
    "libprotobuf-c-dev",
    "libuv1-dev",
    "liblz4-dev",
    "libzstd-dev",
    "libsnappy-dev",
    "zlib1g-dev",
    "libssl-dev",
    "libjson-c-dev",
    "libpq-dev",
)
# Any of these will do, and they exclude each other.
_CURL_PACKAGES = ("libcurl4-openssl-dev", "libcurl4-gnutls-dev", "libcurl4-nss-dev")


def _bindir(pg_config: str) -> Path:
    return Path(run_quietly([pg_config, "--bindir"]).strip())


def _choose_postgres() -> Path:
    """The directory of programs of the PostgreSQL to use, which may be yet to install."""
    if chosen := os.environ.get("PG_CONFIG"):
        return _bindir(chosen)
    # Debian's pg_config comes with the client library too, so it may lead to no server.
    on_path = shutil.which("pg_config")
    if on_path and ((bindir := _bindir(on_path)) / "postgres").exists():
        return bindir
    servers = _DEBIAN_POSTGRES.glob("[0-9][0-9]/bin/postgres")
    versions = [int(server.parts[-3]) for server in servers]
    if max(versions, default=0) < _OLDEST_POSTGRES and apt.is_available():
        default = re.findall(r"postgresql-(\d+)", " ".join(apt.dependencies("postgresql")))
        versions = [int(version) for version in default]
    if max(versions, default=0) < _OLDEST_POSTGRES:
        raise RigError(f"install PostgreSQL {_OLDEST_POSTGRES} or later, and set PG_CONFIG")
    return _DEBIAN_POSTGRES / str(max(versions)) / "bin"


def _postgres_of_version(major: int) -> Path:
    """The system's if it has that version, or else conda-forge's."""
    debian = _DEBIAN_POSTGRES / str(major) / "bin"
    return debian if (debian / "postgres").exists() else conda_postgres(major)


def _missing_for_postgres(bindir: Path, e2e: bool) -> list[str]:
    if bindir.parent.parent != _DEBIAN_POSTGRES:
        return []
    server = f"postgresql-{bindir.parent.name}"
    headers = f"postgresql-server-dev-{bindir.parent.name}"
    version = apt.installed_version(server)
    missing = [] if version else [server]
    if not apt.installed_version(headers):
        matching = version in apt.offered_versions(headers)
        missing.append(f"{headers}={version}" if matching else headers)
    if e2e and not apt.installed_version(f"{server}-mysql-fdw"):
        missing.append(f"{server}-mysql-fdw")
    return missing


def _missing_for_broker(javac: bool) -> list[str]:
    missing = []
    java = find_java()
    if java is None or (javac and not can_compile(java)):
        kind = "jdk" if javac else "jre"
        oldest = chosen_release().oldest_java
        runtimes = (f"openjdk-{v}-{kind}-headless" for v in _JAVA_VERSIONS if v >= oldest)
        runtime = next(filter(apt.offered_versions, runtimes), None)
        if runtime is None:
            raise RigError(f"install Java {oldest} or later for the broker, and set JAVA_HOME")
        missing.append(runtime)
    if not jars_are_cached(proxy=javac) and not shutil.which("mvn"):
        missing.append("maven")
    return missing


def install_prerequisites(
    *,
    broker: bool,
    python: bool,
    e2e: bool = False,
    javac: bool = False,
    extra: Sequence[str] = (),
    postgres: int | None = None,
) -> str:
    """Installs whatever is missing, and returns the path of pg_config."""
    bindir = _postgres_of_version(postgres) if postgres else _choose_postgres()
    if apt.is_available():
        missing = [p for p in (*_BUILD_PACKAGES, *extra) if not apt.installed_version(p)]
        if not any(map(apt.installed_version, _CURL_PACKAGES)):
            missing.append(_CURL_PACKAGES[0])
        missing += _missing_for_postgres(bindir, e2e)
        if broker:
            # The tests run the Java client from its source.
            missing += _missing_for_broker(javac or e2e)
        if python and importlib.util.find_spec("ensurepip") is None:
            missing.append("python3-venv")
        if missing:
            apt.install(missing)
        if e2e and not promtool().exists():
            package = "promtool" if apt.offered_versions("promtool") else "prometheus"
            apt.unpack_program(package, promtool())
    else:
        print("There is no apt-get here, so nothing will be installed.", file=sys.stderr)
    return str(bindir / "pg_config")
