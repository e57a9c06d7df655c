"""A real Pulsar broker, standalone, on loopback.

`PYTHONPATH=test python3 -m rig.broker [setting=value ...]` runs one until Ctrl-C.
"""

import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rig.admin import Admin
from rig.errors import RigError
from rig.jars import broker_jars
from rig.java import OLDEST_JAVA, find_java
from rig.ports import LOOPBACK, free_port
from rig.processes import last_lines, spawn_server, uninterrupted, unwind_on_signals
from rig.waiting import PATIENCE, wait_until

_SETTINGS = {
    "clusterName": "standalone",
    "bindAddress": LOOPBACK,
    "advertisedAddress": LOOPBACK,
    "listeningInterface": "lo",
    "allowLoopback": "true",
    # Despite its name: without this the standalone ignores --bookkeeper-port.
    "allowEphemeralPorts": "true",
    "managedLedgerDefaultEnsembleSize": "1",
    "managedLedgerDefaultWriteQuorum": "1",
    "managedLedgerDefaultAckQuorum": "1",
    "transactionCoordinatorEnabled": "true",
    # Several threads would share one reader of the transaction buffers' snapshots as topics load.
    # One takes the last snapshot, and another waits for it for up to 30 s.
    "numTransactionReplayThreadPoolSize": "1",
    "journalSyncData": "true",
    "journalMaxGroupWaitMSec": "1",
    # Without this, a message near the broker's 5 MB limit hangs the bookie.
    "nettyMaxFrameSizeBytes": "5253120",
    # A developer's disk is often fuller than a bookie likes.
    "diskUsageThreshold": "0.999",
    "diskUsageWarnThreshold": "0.998",
    # Tests read topics after the fact, with no subscription to keep the messages.
    "defaultRetentionTimeInMinutes": "-1",
    "defaultRetentionSizeInMB": "-1",
    "brokerDeleteInactiveTopicsEnabled": "false",
}

_JAVA_OPTIONS = [
    "-Xmx1g",
    "-XX:MaxDirectMemorySize=1g",
    # A short life on few cores favours a quick start over peak speed.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j2.level=INFO",
    *(
        f"--add-opens=java.base/{package}=ALL-UNNAMED"
        for package in ("java.io", "java.util.zip", "java.nio", "jdk.internal.misc", "sun.net")
    ),
]

_STARTUP_SECONDS = 180


class ExistingBroker:
    """Somebody else's broker: it can be used, but not stopped."""

    def __init__(self, service_url: str, admin_url: str) -> None:
        self.service_url = service_url
        self.admin = Admin(admin_url)
        if not self.admin.has_coordinator():
            raise RigError(f"no broker with transactions enabled answers at {admin_url}")


class Broker:
    """As a context manager it starts, and in the end removes every trace of itself.

    `settings` override lines of broker.conf, and are read anew at each start. The ports stay the
    same for the object's life.
    """

    def __init__(self, settings: Mapping[str, str] | None = None) -> None:
        self.port = free_port()
        self._web_port = free_port()
        self._bookie_port = free_port()
        self.service_url = f"pulsar://{LOOPBACK}:{self.port}"
        self.admin = Admin(f"http://{LOOPBACK}:{self._web_port}")
        self.settings = {**_SETTINGS, **(settings or {})}
        java = find_java()
        if java is None:
            raise RigError(f"the broker needs Java {OLDEST_JAVA} or later")
        self._java = java
        self._jars = broker_jars()
        self._directory = tempfile.TemporaryDirectory(prefix="pg_pulsar-broker-")
        self.directory = Path(self._directory.name)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Broker":
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def log(self) -> str:
        return (self.directory / "broker.log").read_text(errors="replace")

    def start(self) -> None:
        """Starts on whatever data it has, and returns once it serves."""
        if self.running:
            raise RigError("the broker is already running")
        ports = {"brokerServicePort": self.port, "webServicePort": self._web_port}
        lines = (f"{name}={value}\n" for name, value in {**self.settings, **ports}.items())
        (self.directory / "broker.conf").write_text("".join(lines))
        # The metadata store is an embedded RocksDB, which needs no port.
        command = [
            *(str(self._java), *_JAVA_OPTIONS, f"-Djava.io.tmpdir={self.directory}"),
            *("-cp", f"{self._jars}/*", "org.apache.pulsar.PulsarStandaloneStarter"),
            *("--config", "broker.conf", "--bookkeeper-port", str(self._bookie_port)),
            *("--no-functions-worker", "--no-stream-storage"),
        ]
        with uninterrupted():
            self._process = spawn_server(
                command,
                log=self.directory / "broker.log",
                orphan_signal=signal.SIGKILL,
                cwd=self.directory,
            )
        try:
            wait_until(self._is_ready, "the broker to start", _STARTUP_SECONDS)
        except TimeoutError as error:
            raise RigError(f"{error}:\n{last_lines(self.log())}") from None

    def _is_ready(self) -> bool:
        if not self.running:
            raise RigError(f"the broker did not start:\n{last_lines(self.log())}")
        transactional = self.settings["transactionCoordinatorEnabled"] == "true"
        return self.admin.is_ready() and (not transactional or self.admin.has_coordinator())

    def stop(self) -> None:
        """Shuts down gracefully."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        """kill -9."""
        self._end(signal.SIGKILL)

    def _end(self, how: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(how)
            self.thaw()
            self._process.wait(PATIENCE)

    def freeze(self) -> None:
        """Hangs: connections stay open, and nothing is answered."""
        if self._process is not None:
            self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        if self._process is not None:
            self._process.send_signal(signal.SIGCONT)

    def restart(self) -> None:
        self.stop()
        self.start()

    def wipe(self) -> None:
        """Kills the broker and deletes its data; `start` then gives a new one at the same URL."""
        self.kill()
        shutil.rmtree(self.directory / "data")

    def close(self) -> None:
        with uninterrupted():
            self.kill()
            self._directory.cleanup()


def _serve(arguments: list[str]) -> None:
    unwind_on_signals()
    settings = dict(argument.split("=", 1) for argument in arguments)
    with suppress(KeyboardInterrupt), Broker(settings) as broker:
        print(f"export PULSAR_SERVICE_URL={broker.service_url} PULSAR_ADMIN_URL={broker.admin.url}")
        print(f"# log: {broker.directory}/broker.log", flush=True)
        signal.pause()


if __name__ == "__main__":
    _serve(sys.argv[1:])
