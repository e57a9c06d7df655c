"""Pulsar's official Java client, which runs test/java/Puppet.java from the broker's jars.

with JavaClient(broker.service_url) as java, java.subscribe(topic, "s") as consumer:
    transaction = java.begin()
    consumer.acknowledge(consumer.receive(), transaction)  # Pending, until:
    transaction.commit()  # or abort()
"""

import base64
import json
import select
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rig.errors import RigError
from rig.java_server import java_command
from rig.paths import CHECKOUT
from rig.processes import last_lines
from rig.waiting import PATIENCE

_SUBSCRIPTION_TYPES = {
    "exclusive": "Exclusive",
    "shared": "Shared",
    "failover": "Failover",
    "key_shared": "Key_Shared",
}
_HASHING_SCHEMES = {"java": "JavaStringHash", "murmur3": "Murmur3_32Hash"}


class JavaError(Exception):
    """The Java client threw an exception."""


@dataclass(frozen=True)
class JavaMessage:
    """One to publish, or one received; only the latter has the fields from `partition` on."""

    payload: bytes | None
    key: str | None = None
    binary_key: bytes | None = None
    """A received message then also has its Base64 as `key`."""
    ordering_key: bytes | None = None
    properties: dict[str, str] = field(default_factory=dict)
    event_time_ms: int | None = None
    deliver_at_ms: int | None = None
    partition: int = 0
    value: str | None = None
    """The toString() of what a consumer with a schema made of the payload."""
    schema_version: bytes | None = None
    number: int = -1


def _to_base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


class JavaClient:
    """Takes some seconds to start, so share one. With `transactions`, the broker needs them too.

    A `schema` is bytes, string, json or avro (of Puppet.Order), or protobuf_native (of
    google.protobuf.Timestamp); auto, for AUTO_CONSUME; or the name of one of Puppet's samples.
    """

    def __init__(self, service_url: str, *, transactions: bool = True) -> None:
        program = CHECKOUT / "test/java/Puppet.java"
        self._directory = tempfile.TemporaryDirectory(prefix="pg_pulsar-java-")
        self.directory = Path(self._directory.name)
        self._log = (self.directory / "log").open("w+b")
        # It exits at the end of its input, and so cannot outlive us.
        self._process = subprocess.Popen(
            [*java_command(), program, service_url, str(transactions)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=self.directory,
            encoding="utf-8",
        )

    def __enter__(self) -> "JavaClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()
        self._directory.cleanup()

    def request(self, action: str, **arguments: object) -> Any:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None
        assert answers is not None
        print(json.dumps({"action": action, **arguments}, default=_to_base64), file=requests)
        requests.flush()
        poll = select.poll()
        poll.register(answers, select.POLLIN)
        if not poll.poll(2 * PATIENCE * 1000) or not (line := answers.readline()):
            self._log.seek(0)
            log = last_lines(self._log.read().decode(errors="replace"))
            raise RigError(f"the Java client did not answer to {action}:\n{log}")
        answer = json.loads(line)
        if "error" in answer:
            raise JavaError(answer["error"])
        return answer["result"]

    def _describe(self, message: JavaMessage | bytes, file: str) -> dict[str, object]:
        if isinstance(message, bytes):
            message = JavaMessage(message)
        (self.directory / file).write_bytes(message.payload or b"")
        return vars(message) | {"payload": None if message.payload is None else file}

    def publish(
        self,
        topic: str,
        messages: Sequence[JavaMessage | bytes],
        *,
        batch_size: int = 0,
        compression: str = "none",
        hashing: str = "java",
        schema: str = "bytes",
        encrypted: bool = False,
    ) -> list[int]:
        """Returns each message's partition once all are stored. Unless it batches, it chunks."""
        partitions = self.request(
            "publish",
            topic=topic,
            messages=[self._describe(message, str(i)) for i, message in enumerate(messages)],
            batch_size=batch_size,
            compression=compression.upper(),
            hashing=_HASHING_SCHEMES[hashing],
            schema=schema,
            encrypted=encrypted,
        )
        return list(partitions)

    def publish_sample(self, topic: str, schema: str) -> str:
        """Has the client encode a sample. Returns the `value` that its typed consumer gets."""
        return str(self.request("publish_sample", topic=topic, schema=schema))

    def subscribe(
        self, topic: str, subscription: str, kind: str = "shared", *, schema: str = "bytes"
    ) -> "JavaConsumer":
        """A new subscription starts at the earliest message."""
        number = self.request(
            "subscribe",
            topic=topic,
            subscription=subscription,
            type=_SUBSCRIPTION_TYPES[kind],
            schema=schema,
        )
        return JavaConsumer(self, number)

    def read(
        self, topic: str, *, latest: bool = False, compacted: bool = False
    ) -> list[JavaMessage]:
        """What a Reader gets for as long as hasMessageAvailable(): payloads, keys, properties."""
        found = self.request(
            "read", topic=topic, latest=latest, compacted=compacted, timeout_ms=PATIENCE * 1000
        )
        return [JavaMessage(**m | {"payload": base64.b64decode(m["payload"])}) for m in found]

    def begin(self, lifetime: float = 4 * PATIENCE) -> "JavaTransaction":
        return JavaTransaction(self, self.request("begin", lifetime_ms=round(lifetime * 1000)))

    def definition(self, schema: str) -> str:
        """The schema's definition, as the Java client registers it."""
        return str(self.request("describe", schema=schema))


@dataclass(frozen=True)
class JavaTransaction:
    client: JavaClient
    number: int

    def commit(self) -> None:
        self.client.request("commit", transaction=self.number)

    def abort(self) -> None:
        self.client.request("abort", transaction=self.number)


@dataclass(frozen=True)
class JavaConsumer:
    client: JavaClient
    number: int

    def __enter__(self) -> "JavaConsumer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.client.request("close", consumer=self.number)

    def poll(self, timeout: float) -> JavaMessage | None:
        fields = self.client.request(
            "receive", consumer=self.number, timeout_ms=round(timeout * 1000)
        )
        if fields is None:
            return None
        if fields["payload"] is not None:
            fields["payload"] = (self.client.directory / fields["payload"]).read_bytes()
        for name in ("binary_key", "ordering_key", "schema_version"):
            if fields[name] is not None:
                fields[name] = base64.b64decode(fields[name])
        return JavaMessage(**fields)

    def receive(self) -> JavaMessage:
        if (message := self.poll(PATIENCE)) is None:
            raise TimeoutError(f"waited {PATIENCE:g} s for the Java client to receive a message")
        return message

    def acknowledge(self, message: JavaMessage, transaction: JavaTransaction | None = None) -> None:
        """Returns once the broker has it. In a transaction, it is pending until that ends."""
        self.client.request(
            "acknowledge",
            consumer=self.number,
            message=message.number,
            transaction=transaction and transaction.number,
        )
