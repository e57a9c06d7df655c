"""The SQL of the workloads.

A payload is a token that no other message has, the time at which it was built, and padding, with a
space after each of the numbers. The body of a row begins with the token of its message.
"""

KEYS = 1000
BATCH = 1000
PADDING = "x" * 164

TABLES = """
    CREATE TABLE orders (id bigserial PRIMARY KEY, body text NOT NULL);
    CREATE TABLE outbox (id bigserial PRIMARY KEY, key text NOT NULL, body text NOT NULL);
    CREATE TABLE source (id bigint PRIMARY KEY, key text NOT NULL, body text NOT NULL);
    CREATE TABLE received (id bigserial PRIMARY KEY, body text NOT NULL);
    CREATE TABLE seen (id text PRIMARY KEY)"""

# The stamp is the start of the transaction, as that of DualWrite.java is.
_PAYLOAD = f":token || ' ' || (date_part('epoch', now()) * 1e6)::bigint || ' {PADDING}'"

NO_SEND = "SELECT 1"
OUTBOX_SEND = f"INSERT INTO outbox(key, body) VALUES ('k' || :key, {_PAYLOAD})"

STORE_ONLY = "INSERT INTO received(body) SELECT body FROM source WHERE id > %s AND id <= %s"
CONSUME = f"""
    WITH batch AS MATERIALIZED (
        SELECT id, payload FROM pulsar.txn_receive(%s, {BATCH}, wait => '1s')
    ), stored AS (
        INSERT INTO received(body) SELECT pulsar.as_text(payload) FROM batch
    )
    SELECT count(*), pulsar.txn_ack(array_agg(id)) FROM batch"""


def extension_send(server: str, topic: str) -> str:
    """`topic` is an SQL expression."""
    return f"SELECT pulsar.txn_send({topic}, {_PAYLOAD}, key => 'k' || :key, server => '{server}')"


def commit_script(send: str, topics: int = 1) -> str:
    """For pgbench. `send` may use :token and :key, and :topic if there are several."""
    lines = [
        r"\set token random(1, 9000000000000000000)",
        rf"\set key random(0, {KEYS - 1})",
        *([rf"\set topic random(0, {topics - 1})"] if topics > 1 else []),
        "BEGIN;",
        f"INSERT INTO orders(body) VALUES (:token || ' {PADDING}');",
        f"{send};",
        "COMMIT;",
    ]
    return "\n".join(lines) + "\n"


def generated_rows(first: int | str, last: int | str) -> str:
    """A query for rows like those of `source`, with ids as tokens. The bounds may be SQL."""
    body = f"lpad(id::text, 19, '0') || ' {0:016} {PADDING}'"
    return (
        f"SELECT id, 'k' || mod(id, {KEYS}) AS key, {body} AS body"
        f" FROM generate_series({first}, {last}) id"
    )


def source_rows(count: int) -> str:
    return f"SELECT key, body FROM source WHERE id <= {count}"


def bulk_send(server: str, topic: str, rows: str) -> str:
    send = f"pulsar.txn_send('{topic}', body, key => key, server => '{server}')"
    return f"SELECT count({send}) FROM ({rows}) messages"
