"""Other servers that correlation ids have to work with: PgBouncer and MariaDB."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig.cluster import SUPERUSER, Cluster
from rig.errors import RigError
from rig.installation import scratch_directory
from rig.ports import LOOPBACK, free_port
from rig.processes import last_lines, spawn_server
from rig.progress import run_quietly
from rig.waiting import wait_until

PACKAGES = ("pgbouncer", "mariadb-server-core", "mariadb-client-core")


def _program(name: str) -> str:
    if found := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
        return found
    raise RigError(f"{name} is not installed; these tests need {', '.join(PACKAGES)}")


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def _running(
    name: str, port: int, prepare: Callable[[Path], Sequence[str | Path]]
) -> Iterator[Path]:
    """`prepare` fills a private directory, and returns the server's command."""
    with scratch_directory(name) as path:
        directory = Path(path)
        command = prepare(directory)
        as_owner = []
        if os.geteuid() == 0:  # Both refuse to run as root.
            owner = pwd.getpwnam("nobody")
            as_owner = [f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}", "--clear-groups"]
            for entry in (directory, *directory.rglob("*")):
                os.chown(entry, owner.pw_uid, owner.pw_gid)
        log = directory / "server.log"
        process = spawn_server(
            command, log=log, orphan_signal=signal.SIGKILL, cwd=directory, setpriv_options=as_owner
        )
        try:
            wait_until(lambda: process.poll() is not None or _accepts(port), f"{name} to start")
            if process.poll() is not None:
                raise RigError(f"{name} did not start:\n{last_lines(log.read_text())}")
            yield directory
        finally:
            process.kill()
            process.wait()


@contextmanager
def pgbouncer(cluster: Cluster, database: str) -> Iterator[str]:
    """Pools by transaction, taking its connections in turn. Yields a connection string."""
    port = free_port()
    password = os.urandom(12).hex()

    def prepare(directory: Path) -> list[str | Path]:
        (directory / "users").write_text(f'"{SUPERUSER}" "{password}"\n')
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n{database} = host={cluster.directory} port={cluster.port}\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = md5\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        return [_program("pgbouncer"), "pgbouncer.ini"]

    with _running("pgbouncer", port, prepare):
        yield f"host={LOOPBACK} port={port} dbname={database} user={SUPERUSER} password={password}"


@dataclass(frozen=True)
class MariaDB:
    port: int
    password: str
    user: str = "shop"
    database: str = "shop"

    def run(self, script: str) -> list[str]:
        """The lines that its client prints."""
        command = [
            *(_program("mariadb"), "--no-defaults", "--skip-column-names"),
            *(f"--host={LOOPBACK}", f"--port={self.port}", f"--user={self.user}"),
            *(f"--password={self.password}", f"--execute={script}", self.database),
        ]
        return subprocess.check_output(command, text=True).splitlines()


@contextmanager
def mariadb() -> Iterator[MariaDB]:
    server = MariaDB(free_port(), os.urandom(12).hex())

    def prepare(directory: Path) -> list[str | Path]:
        options = [
            *("--no-defaults", f"--datadir={directory / 'data'}"),
            *("--innodb-buffer-pool-size=16M", "--innodb-log-file-size=4M"),
        ]
        run_quietly([_program("mariadb-install-db"), *options, "--skip-test-db", "--force"])
        (directory / "init.sql").write_text(
            f"CREATE DATABASE {server.database};\n"
            f"GRANT ALL ON {server.database}.* TO {server.user}@'{LOOPBACK}'"
            f" IDENTIFIED BY '{server.password}';\n"
        )
        return [
            *(_program("mariadbd"), *options, f"--init-file={directory / 'init.sql'}"),
            *(f"--bind-address={LOOPBACK}", f"--port={server.port}", "--skip-name-resolve"),
            f"--socket={directory / 'socket'}",
        ]

    with _running("mariadb", server.port, prepare):
        yield server
