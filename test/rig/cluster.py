"""A throwaway PostgreSQL cluster."""

import os
import pwd
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from rig.errors import RigError
from rig.installation import Installation, scratch_directory
from rig.processes import children_of, is_alive, last_lines, spawn_server, uninterrupted
from rig.progress import run_quietly
from rig.server import Server
from rig.waiting import PATIENCE, wait_until

SUPERUSER = "postgres"

_SETTINGS = {
    "listen_addresses": "",
    "shared_preload_libraries": "pg_pulsar",
    "max_prepared_transactions": "10",
    "max_worker_processes": "32",
    "log_line_prefix": "%m [%p] %b: ",
    # Killing a process loses nothing that it had written.
    "fsync": "off",
}

_CRASH = re.compile(
    r"was terminated by signal|(server process|client backend) \(PID \d+\) exited with"
    r"|PANIC:|TRAP:|Sanitizer|: runtime error: "
)


class Cluster(Server):
    """It trusts every connection, and so listens only on a socket in its private directory.

    `settings` override lines of postgresql.conf, and are read anew at each start.
    """

    port = 5432

    def __init__(
        self, installation: Installation, settings: Mapping[str, str] | None = None
    ) -> None:
        self.installation = installation
        self.settings = {**_SETTINGS, **(settings or {})}
        self._directory = scratch_directory("cluster")
        self.directory = Path(self._directory.name)
        self.data = self.directory / "data"
        self._log = self.directory / "server.log"
        self._log.touch()
        self.log_checked = 0
        """The `log_position` up to which its user has looked for crashes."""
        self._killed: set[int] = set()
        self._as_owner: list[str] = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            owner = pwd.getpwnam("nobody")
            os.chown(self.directory, owner.pw_uid, owner.pw_gid)
            self._as_owner = [
                f"--reuid={owner.pw_uid}",
                f"--regid={owner.pw_gid}",
                "--clear-groups",
            ]

    def environment(self, database: str = "postgres") -> dict[str, str]:
        """Our environment, with libpq's variables leading to this cluster and nowhere else."""
        others = {k: v for k, v in os.environ.items() if not is_libpq_variable(k)}
        return others | {
            "PGHOST": str(self.directory),
            "PGPORT": str(self.port),
            "PGUSER": SUPERUSER,
            "PGDATABASE": database,
        }

    def as_owner(self, *command: str | Path) -> list[str | Path]:
        """The command, to be run by the user who owns the cluster's files."""
        return ["setpriv", *self._as_owner, "--", *command]

    def run_as_owner(self, program: str, *arguments: str | Path) -> str:
        """Runs one of PostgreSQL's programs."""
        command = self.as_owner(self.installation.bindir / program, *arguments)
        return run_quietly(command, cwd=self.directory, env=self.environment())

    def initialise(self, *options: str) -> None:
        self.run_as_owner(
            "initdb",
            *("--pgdata", self.data, "--username", SUPERUSER, "--auth=trust"),
            *("--encoding=UTF8", "--no-locale", "--no-sync", *options),
        )
        with (self.data / "postgresql.conf").open("a") as configuration:
            configuration.write("include 'rig.conf'\n")

    def copy_files_of(self, template: "Cluster") -> None:
        """Much cheaper than initdb, but all such copies have one system identifier."""
        if not template.data.exists():
            template.initialise()
        run_quietly(["cp", "--archive", template.data, self.data])

    def copy_from(self, original: "Cluster", *, standby: bool) -> None:
        """Takes a base backup as its data. A standby follows the original once started."""
        self.run_as_owner(
            "pg_basebackup",
            *("--host", original.directory, "--pgdata", self.data),
            *("--checkpoint=fast", "--no-sync", "--no-manifest"),
            *(["--write-recovery-conf"] if standby else []),
        )

    def upgrade_from(self, old: "Cluster") -> None:
        """Takes over the data of a stopped cluster with pg_upgrade."""
        # Both must agree on checksums, which are the default from version 18.
        has_checksums = old.installation.major >= 18
        opt_out = self.installation.major >= 18 and not has_checksums
        self.initialise(*(["--no-data-checksums"] if opt_out else []))
        self._write_settings()
        old._write_settings()
        self.run_as_owner(
            "pg_upgrade",
            *("--old-bindir", old.installation.staged_bindir(), "--old-datadir", old.data),
            *("--new-bindir", self.installation.staged_bindir(), "--new-datadir", self.data),
            *("--socketdir", self.directory),
        )

    def _write_settings(self) -> None:
        address = {"unix_socket_directories": str(self.directory), "port": str(self.port)}
        path = self.data / "rig.conf"
        with path.open("w") as configuration:
            for name, value in (self.settings | address).items():
                quoted = value.replace("'", "''")
                configuration.write(f"{name} = '{quoted}'\n")
        path.chmod(0o644)

    def start(self) -> None:
        """Starts on whatever data it has, and returns once it accepts connections."""
        if self.running:
            raise RigError("PostgreSQL is already running")
        if not self.data.exists():
            self.initialise()
        self._write_settings()
        with uninterrupted():
            self._process = spawn_server(
                [self.installation.postgres, "-D", self.data],
                log=self._log,
                orphan_signal=signal.SIGQUIT,
                cwd=self.directory,
                env=self.environment(),
                setpriv_options=self._as_owner,
            )
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        def accepts_connections() -> bool:
            if not self.running:
                raise RigError(f"PostgreSQL is not running:\n{last_lines(self.log())}")
            probe = [str(self.installation.bindir / "pg_isready"), "--quiet"]
            return subprocess.run(probe, env=self.environment()).returncode == 0

        wait_until(accepts_connections, "PostgreSQL to accept connections")

    def _ask(self, query: str) -> str:
        return self.run_as_owner("psql", "-X", "--tuples-only", "--no-align", "-c", query).strip()

    def configure(self, settings: Mapping[str, str]) -> None:
        """Changes settings with a reload. Returns once every process has been signalled."""
        self.settings.update(settings)
        self._write_settings()
        loaded_at = "SELECT pg_conf_load_time()"
        before = self._ask(loaded_at)
        self._ask("SELECT pg_reload_conf()")
        wait_until(lambda: self._ask(loaded_at) != before, "the reload")

    def catch_up_with(self, primary: "Cluster") -> None:
        """Waits until this standby has replayed all that the primary has flushed."""
        target = primary._ask("SELECT pg_current_wal_flush_lsn()")
        replayed = f"SELECT pg_last_wal_replay_lsn() >= '{target}'"
        wait_until(lambda: self._ask(replayed) == "t", "the standby to catch up")

    def promote(self) -> None:
        if self._ask(f"SELECT pg_promote(wait_seconds => {PATIENCE:.0f})") != "t":
            raise RigError(f"the standby was not promoted:\n{last_lines(self.log())}")

    @contextmanager
    def suspended(self, backend_type: str) -> Iterator[None]:
        """Hangs the cluster's one process of this type."""
        query = f"SELECT pid FROM pg_stat_activity WHERE backend_type = '{backend_type}'"
        pid = int(wait_until(lambda: self._ask(query), f"a {backend_type}"))
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            if self._process is not None and pid in children_of(self._process.pid):
                os.kill(pid, signal.SIGCONT)

    def stop(self) -> None:
        """A fast shutdown."""
        if self._process is not None:
            self._process.send_signal(signal.SIGINT)
            self._process.wait(PATIENCE)

    def restart(self) -> None:
        self.stop()
        self.start()

    def restart_into(self, installation: Installation) -> None:
        """Goes on with the same data, and another release of the extension."""
        self.stop()
        self.installation = installation
        self.start()

    def kill(self) -> None:
        """kill -9 of the postmaster and all its children."""
        if self._process is None or not self.running:
            return
        self._process.send_signal(signal.SIGSTOP)  # So that it starts no more of them.
        children = children_of(self._process.pid)
        self._process.kill()
        for child in children:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        self._process.wait()
        wait_until(lambda: not any(map(is_alive, children)), "PostgreSQL's processes to die")

    def kill_process(self, pid: int) -> None:
        """kill -9 of one backend or worker. Returns once the cluster has recovered."""
        if self._process is None or pid not in children_of(self._process.pid):
            raise RigError(f"process {pid} is not one of this cluster's")
        position = self.log_position()
        self._killed.add(pid)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: "reinitializing" in self.log(position), "PostgreSQL to see the crash")
        self.wait_until_ready()

    def log_position(self) -> int:
        return self._log.stat().st_size

    def log(self, since: int = 0) -> str:
        """The server's log, from a `log_position` on."""
        with self._log.open("rb") as log:
            log.seek(since)
            return log.read().decode(errors="replace")

    def crashes(self, since: int = 0) -> list[str]:
        """The log's lines that tell of a crash which `kill_process` did not cause."""
        intended = [f"(PID {pid}) was terminated by signal 9" for pid in self._killed]
        return [
            line
            for line in self.log(since).splitlines()
            if _CRASH.search(line) and not any(text in line for text in intended)
        ]

    def close(self) -> None:
        with uninterrupted():
            if self._process is not None:
                # An immediate shutdown, unlike kill -9, frees the shared memory.
                self._process.send_signal(signal.SIGQUIT)
                try:
                    self._process.wait(10)
                except subprocess.TimeoutExpired:
                    self.kill()
            self._directory.cleanup()


def is_libpq_variable(name: str) -> bool:
    return re.fullmatch("PG[A-Z]+", name) is not None


def forget_libpq_variables() -> None:
    """Keeps the person's PGSERVICE, PGOPTIONS and so on away from this process's connections."""
    for name in list(filter(is_libpq_variable, os.environ)):
        del os.environ[name]
