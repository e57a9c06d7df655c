"""A connection to PostgreSQL, with shorthands for the extension's calls."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any
from uuid import UUID

import psycopg
from psycopg.rows import namedtuple_row

from rig.waiting import PATIENCE, wait_until


class Session:
    """Commits each statement, unless it is in a transaction. Rows are named tuples."""

    def __init__(self, conninfo: str) -> None:
        self.connection = psycopg.connect(conninfo, autocommit=True, row_factory=namedtuple_row)
        self.warnings: list[str | None] = []
        """The SQLSTATE of each WARNING so far."""
        self.connection.add_notice_handler(self._note)

    def _note(self, notice: psycopg.errors.Diagnostic) -> None:
        if notice.severity_nonlocalized == "WARNING":
            self.warnings.append(notice.sqlstate)

    @property
    def pid(self) -> int:
        return self.connection.info.backend_pid

    def close(self) -> None:
        self.connection.close()

    def transaction(self, *, rollback: bool = False) -> AbstractContextManager[object]:
        """A transaction, or within one a savepoint."""
        return self.connection.transaction(force_rollback=rollback)

    def execute(self, query: str, *parameters: object) -> None:
        self.connection.execute(query, parameters or None)

    def rows(self, query: str, *parameters: object) -> list[Any]:
        return self.connection.execute(query, parameters or None).fetchall()

    def row(self, query: str, *parameters: object) -> Any:
        (only,) = self.rows(query, *parameters)
        return only

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.rows(query, *parameters)]

    def value(self, query: str, *parameters: object) -> Any:
        (only,) = self.row(query, *parameters)
        return only

    def call(self, function: str, *arguments: object, **named: object) -> Any:
        """The result of pulsar.<function>. PostgreSQL infers the type of a str argument."""
        placeholders = ["%s"] * len(arguments) + [f'"{name}" => %s' for name in named]
        query = f"SELECT pulsar.{function}({', '.join(placeholders)})"
        return self.value(query, *arguments, *named.values())

    def send(self, topic: str, payload: object, **named: object) -> UUID:
        txn_id: UUID = self.call("txn_send", topic, payload, **named)
        return txn_id

    def send_all(self, topic: str, payloads: Iterable[object]) -> list[UUID]:
        """Outside a transaction, each is a transaction of its own."""
        return [self.send(topic, payload) for payload in payloads]

    def backlog(self) -> list[tuple[UUID, str, UUID | None]]:
        """The id, state and blocked_by of each undelivered transaction, in order."""
        return self.rows("SELECT id, state, blocked_by FROM pulsar.backlog")

    def wait_for_status(self, txn_id: UUID, status: str) -> None:
        wait_until(lambda: self.call("txn_status", txn_id) == status, f"{txn_id} to be {status}")

    def discard(self, txn_id: UUID) -> list[Any]:
        return self.rows("SELECT * FROM pulsar.discard(%s)", txn_id)

    def ack(self, *messages: Any) -> None:
        if messages:
            self.execute("SELECT pulsar.txn_ack(%s::text[])", [m.id for m in messages])

    def poll(self, subscription: str, max_messages: int, wait: str = "100ms") -> list[Any]:
        """One call of txn_receive."""
        query = "SELECT * FROM pulsar.txn_receive(%s, max_messages => %s, wait => %s)"
        return self.rows(query, subscription, max_messages, wait)

    def receive(self, subscription: str, count: int = 1) -> list[Any]:
        """Exactly `count` messages. Call it in a transaction, which reserves them."""
        deadline = time.monotonic() + PATIENCE
        messages: list[Any] = []
        while len(messages) < count:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{subscription} gave {len(messages)} of {count} messages")
            messages += self.poll(subscription, count - len(messages), "1s")
        return messages
