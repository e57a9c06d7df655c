"""What topics hold, according to Pulsar's official client."""

import queue
import uuid
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import pulsar

from rig.waiting import PATIENCE

FENCE = b"fence:"
"""Starts the payload of a message that only marks a place in a topic."""


@dataclass(frozen=True)
class Outgoing:
    payload: bytes | None
    key: str | None = None
    properties: dict[str, str] = field(default_factory=dict)
    ordering_key: str | None = None
    event_time_ms: int | None = None


@dataclass(frozen=True)
class Seen:
    """A message as read. The client gives an absent key as "", and an absent time as 0."""

    payload: bytes | None
    key: str
    properties: dict[str, str]
    ordering_key: str
    event_time_ms: int
    publish_time_ms: int
    partition: int
    """Zero on a topic that has no partitions."""
    entry: tuple[int, int]
    """Its place in the partition, which the messages of a batch share."""

    @property
    def text(self) -> str:
        if self.payload is None:
            raise ValueError("the message has a null value")
        return self.payload.decode()


def new_fence() -> bytes:
    return FENCE + uuid.uuid4().hex.encode()


def _is_fence(message: Seen) -> bool:
    return message.payload is not None and message.payload.startswith(FENCE)


def _next(reader: Any, partition: int = 0, timeout: float = PATIENCE) -> Seen:
    try:
        message = reader.read_next(int(timeout * 1000))
    except pulsar.Timeout:
        raise TimeoutError(f"waited {timeout:g} s for a message on {reader.topic()}") from None
    return Seen(
        payload=None if message.has_null_value() else message.data(),
        key=message.partition_key(),
        properties=message.properties(),
        ordering_key=message.ordering_key(),
        event_time_ms=message.event_timestamp(),
        publish_time_ms=message.publish_timestamp(),
        partition=partition,
        entry=(message.message_id().ledger_id(), message.message_id().entry_id()),
    )


class Judge:
    """Reading takes nothing from any subscription, and leaves fences out."""

    def __init__(self, service_url: str, token: str | None = None) -> None:
        # Its log would report each reconnection to a stopped broker as an error.
        silent = pulsar.FileLogger(pulsar.LoggerLevel.Error, "/dev/null")
        login = pulsar.AuthenticationToken(token) if token else None
        self.client = pulsar.Client(service_url, authentication=login, logger=silent)

    def close(self) -> None:
        self.client.close()

    def publish(
        self,
        topic: str,
        messages: Sequence[Outgoing | bytes],
        *,
        batch_size: int | None = None,
        compression: str = "NONE",
    ) -> None:
        """Returns once all are stored. `compression` is NONE, LZ4, ZLib, ZSTD or SNAPPY."""
        results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        producer = self.client.create_producer(
            topic,
            compression_type=getattr(pulsar.CompressionType, compression),
            max_pending_messages=0,
            batching_enabled=batch_size is not None,
            batching_max_messages=batch_size or 2,  # It insists on two even when not batching.
            # Only the count and the flush end a batch.
            batching_max_publish_delay_ms=3_600_000,
            batching_max_allowed_size_in_bytes=4 << 20,
        )
        with closing(producer):
            for item in messages:
                message = item if isinstance(item, Outgoing) else Outgoing(item)
                producer.send_async(
                    message.payload,
                    lambda result, _: results.put(result),
                    partition_key=message.key,
                    properties=message.properties,
                    ordering_key=message.ordering_key,
                    event_timestamp=message.event_time_ms,
                )
            producer.flush()
            for _ in messages:
                if (result := results.get(timeout=PATIENCE)) != pulsar.Result.Ok:
                    raise OSError(f"publishing to {topic}: {result}")

    def subscribe(self, topic: str, kind: str = "Shared", **options: Any) -> "closing[Any]":
        """A consumer of the subscription "judge", from the topic's start."""
        return closing(
            self.client.subscribe(
                topic,
                "judge",
                consumer_type=getattr(pulsar.ConsumerType, kind),
                initial_position=pulsar.InitialPosition.Earliest,
                **options,
            )
        )

    def reader(self, partition: str, after: Any = pulsar.MessageId.earliest) -> "closing[Any]":
        return closing(self.client.create_reader(partition, after))

    def read(self, topic: str) -> list[Seen]:
        """Everything in the topic by now, one partition after another.

        It appends a fence to each partition and reads up to it, so it proves absence too, and
        waits for any open transaction there to end. The topic's subscriptions get the fence.
        """
        seen = []
        for partition, name in enumerate(self.client.get_topic_partitions(topic)):
            fence = new_fence()
            self.publish(name, [fence])
            with self.reader(name) as reader:
                while (message := _next(reader, partition)).payload != fence:
                    seen.append(message)
        return [message for message in seen if not _is_fence(message)]

    def first(self, topic: str, count: int = 1, *, linger: float = 0) -> list[Seen]:
        """Waits for the first messages of a topic that has no partitions, writing nothing to it.

        With `linger`, it reads on until there has been no message for that many seconds.
        """
        seen: list[Seen] = []
        with self.reader(topic) as reader:
            while len(seen) < count:
                if not _is_fence(message := _next(reader)):
                    seen.append(message)
            with suppress(TimeoutError):
                while linger:
                    seen.append(_next(reader, timeout=linger))
        return [message for message in seen if not _is_fence(message)]
