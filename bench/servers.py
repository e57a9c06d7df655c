"""The rig's servers, set up for speed and durability instead of for a quick start."""

import secrets
from collections.abc import Mapping

from rig.broker import Broker
from rig.cluster import SUPERUSER, Cluster
from rig.installation import Installation
from rig.java_server import QUICK_START_OPTIONS
from rig.ports import LOOPBACK, free_port

_SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "512MB",
    "wal_level": "logical",
    "max_connections": "250",
    "listen_addresses": LOOPBACK,
}


def full_speed_broker() -> Broker:
    broker = Broker()
    broker.java = [word for word in broker.java if word not in QUICK_START_OPTIONS]
    broker.java += ["-Xmx2g", "-XX:MaxDirectMemorySize=2g", "-Dlog4j2.level=WARN"]
    return broker


class DurableCluster(Cluster):
    """JDBC needs TCP, so it also listens on loopback, where it asks for a password."""

    def __init__(self, installation: Installation, settings: Mapping[str, str]) -> None:
        super().__init__(installation, {**_SETTINGS, **settings})
        self.port = free_port()
        self._password = secrets.token_hex()

    def initialise(self, *options: str) -> None:
        file = self.directory / "password"
        file.write_text(self._password)
        file.chmod(0o644)
        # pgbench connects within its time, and SCRAM would take seconds for 200 clients.
        super().initialise("--auth-host=md5", f"--pwfile={file}", *options)

    @property
    def postmaster_pid(self) -> int:
        return int((self.data / "postmaster.pid").read_text().split()[0])

    def tcp_environment(self, database: str) -> dict[str, str]:
        return self.environment(database) | {"PGHOST": LOOPBACK, "PGPASSWORD": self._password}

    def tcp_conninfo(self, database: str) -> str:
        login = f"user={SUPERUSER} password={self._password}"
        return f"host={LOOPBACK} port={self.port} dbname={database} {login}"
