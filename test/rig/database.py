"""A database in a throwaway cluster."""

import copy
import subprocess
from contextlib import closing
from typing import Any

from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Identifier, Literal

from rig.cluster import SUPERUSER, Cluster
from rig.errors import RigError
from rig.session import Session
from rig.waiting import PATIENCE, wait_until

RELAY = "pg_pulsar relay"
LAUNCHER = "pg_pulsar launcher"


def _connect(cluster: Cluster, database: str, user: str = SUPERUSER) -> Session:
    host = str(cluster.directory)
    return Session(make_conninfo(host=host, port=cluster.port, dbname=database, user=user))


class Database:
    """Creates an empty database. Its own queries use new connections, so they survive restarts."""

    def __init__(self, cluster: Cluster, name: str, options: str = "") -> None:
        self.cluster = cluster
        self.name = name
        self._sessions: list[Session] = []
        self._administer(f'CREATE DATABASE "{name}" {options}')

    def within(self, cluster: Cluster) -> "Database":
        """This database in a standby, a clone or an upgrade of its cluster."""
        twin = copy.copy(self)
        twin.cluster = cluster
        return twin

    def _administer(self, statement: str) -> None:
        with closing(_connect(self.cluster, "postgres")) as session:
            session.execute(statement)

    def _visit(self) -> "closing[Session]":
        return closing(_connect(self.cluster, self.name))

    def connect(self, user: str = SUPERUSER) -> Session:
        """A new session, closed when the database is dropped."""
        session = _connect(self.cluster, self.name, user)
        self._sessions.append(session)
        return session

    def disconnect(self) -> None:
        while self._sessions:
            self._sessions.pop().close()

    def drop(self, *, force: bool = True) -> None:
        self.disconnect()
        self._administer(f'DROP DATABASE IF EXISTS "{self.name}" {"(FORCE)" if force else ""}')

    def add_server(self, service_url: str, name: str = "pulsar", **options: str) -> None:
        """Creates the extension, if need be, and a server."""
        pairs = SQL(", ").join(
            SQL("{} {}").format(Identifier(option), Literal(value))
            for option, value in {"service_url": service_url, **options}.items()
        )
        create = SQL("CREATE SERVER {} FOREIGN DATA WRAPPER pulsar OPTIONS ({})")
        with self._visit() as session:
            session.execute("CREATE EXTENSION IF NOT EXISTS pg_pulsar")
            session.connection.execute(create.format(Identifier(name), pairs))

    def psql(self, script: str) -> "subprocess.CompletedProcess[str]":
        """Runs a script with psql, which stops at the first error."""
        return subprocess.run(
            [str(self.cluster.installation.bindir / "psql"), "-X", "--set=ON_ERROR_STOP=1"],
            input=script,
            env=self.cluster.environment(self.name),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def dump(self, *options: str) -> str:
        """What pg_dump prints."""
        return self.cluster.run_as_owner("pg_dump", *options, self.name)

    def restore(self, dump: str) -> None:
        if (result := self.psql(dump)).returncode != 0:
            raise RigError(f"the dump was not restored:\n{result.stderr}")

    def status(self, server: str = "pulsar") -> Any:
        with self._visit() as session:
            return session.row("SELECT * FROM pulsar.status WHERE server = %s", server)

    def wait_for_state(self, state: str, server: str = "pulsar") -> Any:
        """Returns the server's row of pulsar.status once it shows this state."""
        query = "SELECT * FROM pulsar.status WHERE server = %s AND state = %s"
        with self._visit() as session:
            try:
                return wait_until(lambda: session.rows(query, server, state), f"state {state}")[0]
            except TimeoutError as error:
                raise TimeoutError(f"{error}\n{self.status(server)}") from None

    def witness_topic(self, server: str = "pulsar") -> str:
        """The short name of the server's default witness topic."""
        query = "SELECT 'pg_pulsar_witness_' || id FROM pulsar.servers WHERE name = %s"
        with self._visit() as session:
            return str(session.value(query, server))

    def wait_for_delivery(self) -> None:
        """Returns once the backlog is empty."""
        with self._visit() as session:
            try:
                wait_until(lambda: not session.rows("TABLE pulsar.backlog"), "an empty backlog")
            except TimeoutError as error:
                status = session.rows("TABLE pulsar.status")
                backlog = session.rows("SELECT * FROM pulsar.backlog LIMIT 5")
                raise TimeoutError(f"{error}\n{status}\n{backlog}") from None

    def relay_pid(self, *, other_than: int = 0) -> int:
        """Waits for this database's relay to run."""
        query = (
            "SELECT max(pid) FROM pg_stat_activity"
            " WHERE backend_type = %s AND datname = current_database() AND pid <> %s"
        )
        with self._visit() as session:
            return int(wait_until(lambda: session.value(query, RELAY, other_than), "a relay"))

    def restart_relay(self) -> None:
        """Terminates the relay, and waits for its successor."""
        pid = self.relay_pid()
        with self._visit() as session:
            session.execute("SELECT pg_terminate_backend(%s)", pid)
        self.relay_pid(other_than=pid)
