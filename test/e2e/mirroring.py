"""A published table, and its mirror in another database."""

import uuid
from contextlib import suppress

import psycopg

from rig.waiting import wait_until


def contents(session, table, columns=None):
    """Each row as the text of its columns, by name, so that their order is no difference."""
    columns = columns or session.column(
        "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0"
        " AND NOT attisdropped ORDER BY 1",
        table,
    )
    row = ", ".join('"' + name.replace('"', '""') + '"' for name in columns)
    return columns, sorted(session.column(f"SELECT ROW({row})::text FROM {table}"))


class Mirror:
    """The table is `t` on both sides."""

    def __init__(self, source_db, copy_db, topic):
        self.source_db, self.copy_db, self.topic = source_db, copy_db, topic
        self.subscription = f"s{uuid.uuid4().hex[:12]}"
        self.connect()
        self.copy.call("create_subscription", self.subscription, topic.name, retry_delay="10ms")

    def connect(self):
        self.source, self.copy = self.source_db.connect(), self.copy_db.connect()

    def on_both(self, statement):
        self.source.execute(statement)
        self.copy.execute(statement)

    def publish(self, **options):
        self.source.call("publish_table", "t", self.topic.name, **options)

    def sink(self, **options):
        self.copy.call("create_sink", self.subscription, "t", **options)

    def publication(self):
        return self.source.row("SELECT * FROM pulsar.publications WHERE relation = 't'::regclass")

    def status(self):
        return self.copy.row(
            "SELECT * FROM pulsar.subscriptions WHERE name = %s", self.subscription
        )

    def wait_for_state(self, state):
        return wait_until(lambda: (row := self.publication()).state == state and row, state)

    def is_equal(self):
        columns, rows = contents(self.source, "t")
        with suppress(psycopg.errors.UndefinedColumn):
            return contents(self.copy, "t", columns)[1] == rows
        return False

    def wait_until_equal(self, **patience):
        """And stays so, since nothing is left to be applied."""

        def is_settled():
            return (
                self.publication().state == "streaming"
                and self.source.backlog() == []
                and self.is_equal()
                and self.status().unacknowledged == 0
                and self.is_equal()
            )

        try:
            wait_until(is_settled, "the mirror to equal its source", **patience)
        except TimeoutError:
            print(self.publication(), self.status(), self.source.rows("TABLE pulsar.backlog"))
            columns, rows = contents(self.source, "t")
            assert contents(self.copy, "t", columns)[1] == rows
            raise
        assert self.status().dead_letters == 0
