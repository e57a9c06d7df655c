"""One broker, one PostgreSQL and the Java programs, which all the contenders of a run share."""

import os
import struct
import tempfile
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from bench import statements
from bench.arrivals import Arrivals, check_arrivals
from bench.jvm import Jvm
from bench.pgbench import pgbench
from bench.servers import DurableCluster
from bench.usage import cpu_seconds, family_cpu_seconds, listener_on
from rig.admin import AdminError
from rig.broker import Broker, ExistingBroker
from rig.database import Database
from rig.installation import Installation
from rig.session import Session
from rig.waiting import wait_until

# The foreign servers, named after their contenders, with their options.
_SERVERS: dict[str, dict[str, str]] = {
    "default": {},
    "by_key": {"batching": "by_key"},
    "mixed": {"batching": "mixed"},
    "direct": {"batching": "by_key", "delivery": "direct"},
}


def now() -> int:
    """Microseconds since 1970, as the sink counts them."""
    return time.time_ns() // 1000


def _local_pid(service_url: str) -> int | None:
    address = urlsplit(service_url)
    if address.hostname not in ("localhost", "127.0.0.1", "::1") or "," in address.netloc:
        return None
    return listener_on(address.port or 6650)


class Testbed:
    """Whatever it starts is ended by `cleanup`."""

    def __init__(
        self,
        cleanup: ExitStack,
        installation: Installation,
        broker: Broker | ExistingBroker,
        settings: Mapping[str, str],
    ) -> None:
        self._cleanup = cleanup
        self.broker = broker
        self._broker_pid = _local_pid(broker.service_url)
        self._prefix = f"bench-{uuid.uuid4().hex[:8]}"
        if isinstance(broker, ExistingBroker):
            cleanup.callback(self._delete_topics)
        self._directory = Path(
            cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pg_pulsar-bench-"))
        )
        self._jvms: dict[str, Jvm] = {}
        self._source_rows = 0
        self.cluster = DurableCluster(installation, settings)
        cleanup.enter_context(self.cluster)
        self.database = Database(self.cluster, "bench")
        self._environment = self.cluster.tcp_environment(self.database.name)
        self.session = Session(self.cluster.tcp_conninfo(self.database.name))
        cleanup.callback(self.session.close)
        self.session.execute(statements.TABLES)
        for server, options in _SERVERS.items():
            witness = self.topic(f"witness-{server}")
            self.database.add_server(broker.service_url, server, witness_topic=witness, **options)
            self.database.wait_for_state("running", server)
        self.relay_pid = self.database.relay_pid()

    def _delete_topics(self) -> None:
        with suppress(AdminError, OSError):
            for topic in self.broker.admin.request("GET", "persistent/public/default"):
                if topic.startswith(f"persistent://public/default/{self._prefix}-"):
                    self.broker.admin.request("DELETE", f"{topic.replace('://', '/')}?force=true")

    def topic(self, name: str) -> str:
        """A name that no other run has."""
        return f"{self._prefix}-{name}"

    def jvm(self, role: str) -> Jvm:
        """Started at its first use, and kept so that it stays warm."""
        if role not in self._jvms:
            environment = self._environment | {"PULSAR_SERVICE_URL": self.broker.service_url}
            started = Jvm(role, self._directory, environment)
            self._jvms[role] = self._cleanup.enter_context(closing(started))
        return self._jvms[role]

    def pgbench(self, script: str, *options: str) -> float:
        return pgbench(self.cluster, self._environment, script, *options)

    def fill_source(self, rows: int) -> None:
        if rows > self._source_rows:
            generated = statements.generated_rows(self._source_rows + 1, rows)
            self.session.execute(f"INSERT INTO source {generated}")
            self.session.execute("VACUUM (FREEZE, ANALYZE) source")
            self._source_rows = rows

    def reset(self) -> None:
        """Leaves the next round no rows, dead rows, dirty pages or busy peers of the last."""
        self.session.execute("TRUNCATE orders, outbox, received RESTART IDENTITY")
        self.session.execute(f"VACUUM seen, {', '.join(self.extension_tables())}")
        self.session.execute("CHECKPOINT")
        with suppress(TimeoutError):
            wait_until(self._jvms_are_quiet, "the JVMs to finish compiling", timeout=2)

    def _jvms_are_quiet(self) -> bool:
        before = sum(cpu_seconds(jvm.pid) for jvm in self._jvms.values())
        time.sleep(0.05)
        return sum(cpu_seconds(jvm.pid) for jvm in self._jvms.values()) - before < 0.015

    def extension_tables(self) -> list[str]:
        query = "SELECT 'pulsar.' || tablename FROM pg_tables WHERE schemaname = 'pulsar'"
        return self.session.column(query)

    def orders(self) -> int:
        """How many rows that table has."""
        return int(self.session.value("SELECT coalesce(max(id), 0) FROM orders"))

    def tokens_in(self, table: str) -> Sequence[int]:
        token = "int8send(split_part(body, ' ', 1)::bigint)"
        packed = self.session.value(f"SELECT string_agg({token}, '') FROM {table}") or b""
        return struct.unpack(f">{len(packed) // 8}q", packed)

    def await_arrivals(self, count: int) -> None:
        """Returns once the sink has that many, or has given up, and the relay is done."""
        if self.jvm("sink").ask("await", count) >= count:
            self.database.wait_for_delivery()

    def checked_arrivals(self, sent: Collection[int]) -> Arrivals:
        """All that the sink has had since the last call, which must be these tokens."""
        notes = self._directory / "arrivals"
        self.jvm("sink").ask("collect", notes)
        arrivals = Arrivals.parse(notes.read_bytes())
        check_arrivals(sent, arrivals.tokens)
        return arrivals

    def _cpu_so_far(self, peers: Collection[str | None]) -> dict[str, float]:
        relay = cpu_seconds(self.relay_pid)
        jvms = {role: cpu_seconds(jvm.pid) for role, jvm in self._jvms.items()}
        return {
            **({"broker": cpu_seconds(self._broker_pid)} if self._broker_pid else {}),
            "relay": relay,
            "postgres": family_cpu_seconds(self.cluster.postmaster_pid) - relay,
            "peer": sum(jvms.pop(peer or "", 0) for peer in peers),
            "sink": jvms.pop("sink", 0),
            "client": sum(os.times()[:4]),
            "idle peers": sum(jvms.values()),
        }

    @contextmanager
    def metered(self, *peers: str | None) -> Iterator[dict[str, float]]:
        """After the block, holds the CPU seconds that it cost each party."""
        spent: dict[str, float] = {}
        before = self._cpu_so_far(peers)
        yield spent
        after = self._cpu_so_far(peers)
        spent.update({party: max(after[party] - before[party], 0) for party in before})
