"""Keeps a table of prices from a compacted topic, and sleeps in LISTEN while nothing changes.

Usage: python prices.py CONNINFO. It runs until it is interrupted.
"""

import sys
from typing import Any

import psycopg


def apply_batch(connection: psycopg.Connection[Any]) -> bool:
    """Returns False if nothing was waiting."""
    with connection.transaction():
        messages = connection.execute(
            "SELECT id, key, pulsar.as_text(payload) FROM pulsar.txn_receive('prices', 500)"
        ).fetchall()
        for message_id, product, price in messages:
            connection.execute("DELETE FROM prices WHERE product = %s", [product])
            if price:
                connection.execute("INSERT INTO prices VALUES (%s, %s)", [product, price])
            connection.execute("SELECT pulsar.txn_ack(%s::text)", [message_id])
    return bool(messages)


def main(conninfo: str) -> None:
    with (
        psycopg.connect(conninfo, autocommit=True) as connection,
        psycopg.connect(conninfo, autocommit=True) as listener,
    ):
        connection.execute(
            "CREATE TABLE IF NOT EXISTS prices (product text PRIMARY KEY, price numeric)"
        )
        connection.execute(
            "SELECT pulsar.subscribe('prices', 'prices', compacted => true, notify => 'prices')"
        )
        listener.execute("LISTEN prices")
        while True:
            while apply_batch(connection):
                pass
            list(listener.notifies(stop_after=1))


if __name__ == "__main__":
    main(sys.argv[1])
