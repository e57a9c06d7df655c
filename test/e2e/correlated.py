"""Shorthands for the tests of correlation ids."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from psycopg.sql import SQL, Identifier, Literal

from rig.cluster import SUPERUSER
from rig.waiting import wait_until

HELD_SESSION = "pg_pulsar held session"

CANNOT_CONNECT = "08001"
CONNECTION_FAILURE = "08006"
RESOLUTION_UNKNOWN = "08007"
PASSWORD_REQUIRED = "2F003"
DEADLOCK = "40P01"
LIMIT_REACHED = "53400"

NAMES = "CREATE TABLE names (name text UNIQUE)"


def cud(session, datasource, query, *arguments):
    """A str is passed as text: PostgreSQL cannot infer the type of these arguments."""
    marks = "".join(", %s::text" if isinstance(a, str) else ", %s" for a in arguments)
    return session.value(f"SELECT pulsar.txn_cud(%s, %s{marks})", datasource, query, *arguments)


def add(session, name, correlation_id="t1", datasource=None):
    query = "INSERT INTO names(name) VALUES (?);"
    assert cud(session, datasource, query, name, correlation_id) == 1


def commit(session, correlation_id="t1"):
    cud(session, None, "COMMIT", correlation_id)


def roll_back(session, correlation_id="t1"):
    cud(session, None, "ROLLBACK", correlation_id)


def ask(db, query, *parameters):
    """The first column, on a new connection."""
    with closing(db.connect()) as session:
        return session.column(query, *parameters)


def names(db):
    return ask(db, "SELECT name FROM names ORDER BY 1")


def states(db):
    return ask(db, "SELECT state FROM pulsar.correlations ORDER BY id")


def prepared(db):
    return ask(db, "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()")


def holder(db):
    (pid,) = ask(db, "SELECT pid FROM pulsar.correlations")
    return pid


def in_background(function, *arguments, **named):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments, **named)
    pool.shutdown(wait=False)
    return future


def wait_for_waiters(db, count, wait_event_type="Lock"):
    query = (
        "SELECT count(*) FROM pg_stat_activity"
        " WHERE datname = current_database() AND wait_event_type = %s"
    )
    with closing(db.connect()) as session:
        wait_until(lambda: session.value(query, wait_event_type) == count, f"{count} waiters")


def add_datasource(db, name, remote, *, gate=None, wrapper="postgres_fdw", **options):
    """A server for the database `remote`, and a mapping for the superuser."""
    if gate:
        options |= {"host": "127.0.0.1", "port": str(gate.port), "sslmode": "disable"}
    address = {"host": str(remote.cluster.directory), "port": str(remote.cluster.port)}
    pairs = SQL(", ").join(
        SQL("{} {}").format(Identifier(option), Literal(value))
        for option, value in (address | {"dbname": remote.name} | options).items()
    )
    extension = "dblink" if wrapper == "dblink_fdw" else wrapper
    with closing(db.connect()) as session:
        session.execute(f"CREATE EXTENSION IF NOT EXISTS {extension}")
        session.connection.execute(
            SQL(f"CREATE SERVER {name} FOREIGN DATA WRAPPER {wrapper} OPTIONS ({{}})").format(pairs)
        )
        session.execute(
            f"CREATE USER MAPPING FOR {SUPERUSER} SERVER {name} OPTIONS (user '{SUPERUSER}')"
        )
