"""A payment step: takes each order, records its payment, and announces it, all or nothing.

Usage: python payment.py CONNINFO. It stops once no order has come for five seconds.
"""

import sys
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

TRANSACTION_CONFLICT = "PS003"


def pay_next_order(connection: psycopg.Connection[Any]) -> bool:
    """Returns False if there was none."""
    with connection.transaction():
        received = connection.execute(
            "SELECT id, pulsar.as_jsonb(payload) FROM pulsar.txn_receive('payments', wait => '5s')"
        ).fetchone()
        if received is None:
            return False
        message_id, change = received
        if change["op"] == "c":
            order = change["after"]
            connection.execute("INSERT INTO payments VALUES (%(id)s, %(total)s)", order)
            connection.execute(
                "SELECT pulsar.txn_send('paid', %s, key => %s)",
                [Jsonb({"order": order["id"]}), order["customer"]],
            )
        connection.execute("SELECT pulsar.txn_ack(%s::text)", [message_id])
        return True


def main(conninfo: str) -> None:
    with psycopg.connect(conninfo, autocommit=True) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS payments (order_id integer, amount numeric)")
        connection.execute("SELECT pulsar.create_subscription('payments', 'orders')")
        while True:
            try:
                if not pay_next_order(connection):
                    return
            except psycopg.Error as error:
                # Another copy of this program has paid it, and our work is rolled back.
                if error.sqlstate != TRANSACTION_CONFLICT:
                    raise


if __name__ == "__main__":
    main(sys.argv[1])
