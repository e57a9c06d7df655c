"""Who competes, and in what."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contender:
    title: str
    short_title: str
    after_a_crash: str


CONTENDERS = {
    "none": Contender("No messaging", "No messaging", ""),
    "default": Contender("pg_pulsar", "pg_pulsar", "exactly once"),
    "by_key": Contender("pg_pulsar, `batching 'by_key'`", "pg_pulsar, by key", "exactly once"),
    "mixed": Contender("pg_pulsar, `batching 'mixed'`", "pg_pulsar, mixed", "exactly once"),
    "direct": Contender(
        "pg_pulsar, `batching 'by_key'`, `delivery 'direct'`", "pg_pulsar, direct", "exactly once"
    ),
    "java": Contender(
        "Java client, a Pulsar transaction around each commit", "Java transactions", "can lose"
    ),
    "dual": Contender("Java client, a plain send after each commit", "Dual write", "can lose"),
    "poller": Contender("Outbox table and a Java poller", "Outbox poller", "can duplicate"),
    "debezium": Contender("Outbox table and Debezium's engine", "Debezium", "can duplicate"),
    "producer": Contender("Java client, one Pulsar transaction", "Java producer", ""),
    "consumer": Contender("Java consumer with a table of seen ids", "Java consumer", ""),
}

EXTENSION = ("default", "by_key", "mixed", "direct")

# Each workload's contenders. Batching matters neither to a trickle nor to consuming.
WORKLOADS = {
    "commits": ("none", *EXTENSION, "java", "poller", "debezium"),
    "latency": ("default", "direct", "java", "dual", "poller", "debezium"),
    "bulk": (*EXTENSION, "producer"),
    "consume": ("none", "default", "consumer"),
}
