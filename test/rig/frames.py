"""Just enough of Pulsar's binary protocol to tell frames apart, sharing no code with ours."""

import io
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import BinaryIO


class Kind(IntEnum):
    """Named as in src/wire/pulsar.proto. The value is also the field that holds the command."""

    OTHER = 0
    CONNECT = 2
    CONNECTED = 3
    SUBSCRIBE = 4
    PRODUCER = 5
    SEND = 6
    SEND_RECEIPT = 7
    SEND_ERROR = 8
    MESSAGE = 9
    ACK = 10
    FLOW = 11
    UNSUBSCRIBE = 12
    SUCCESS = 13
    ERROR = 14
    CLOSE_PRODUCER = 15
    CLOSE_CONSUMER = 16
    PRODUCER_SUCCESS = 17
    PING = 18
    PONG = 19
    PARTITIONED_METADATA = 21
    PARTITIONED_METADATA_RESPONSE = 22
    LOOKUP = 23
    LOOKUP_RESPONSE = 24
    CONSUMER_STATS = 25
    CONSUMER_STATS_RESPONSE = 26
    SEEK = 28
    GET_LAST_MESSAGE_ID = 29
    GET_LAST_MESSAGE_ID_RESPONSE = 30
    GET_SCHEMA = 34
    ACK_RESPONSE = 38
    NEW_TXN = 50
    NEW_TXN_RESPONSE = 51
    ADD_PARTITION_TO_TXN = 52
    ADD_PARTITION_TO_TXN_RESPONSE = 53
    ADD_SUBSCRIPTION_TO_TXN = 54
    ADD_SUBSCRIPTION_TO_TXN_RESPONSE = 55
    END_TXN = 56
    END_TXN_RESPONSE = 57
    END_TXN_ON_PARTITION = 58
    END_TXN_ON_PARTITION_RESPONSE = 59
    END_TXN_ON_SUBSCRIPTION = 60
    END_TXN_ON_SUBSCRIPTION_RESPONSE = 61
    TC_CLIENT_CONNECT_REQUEST = 62
    TC_CLIENT_CONNECT_RESPONSE = 63

    @classmethod
    def _missing_(cls, value: object) -> "Kind":
        return cls.OTHER


_LOOKUP_FAILED = 2

# The numbers of the fields that tests look at. "txn" is the serial half of a transaction's id.
_TXN_RESPONSE = {"request": 1, "txn": 2, "error": 4}
_FIELDS: dict[Kind, dict[str, int]] = {
    Kind.CONNECTED: {"max_message_size": 3},
    Kind.SUBSCRIBE: {"topic": 1, "subscription": 2, "consumer": 4, "request": 5},
    Kind.PRODUCER: {"topic": 1, "producer": 2, "request": 3, "access": 10},
    Kind.SEND: {"producer": 1, "sequence": 2, "txn": 4, "is_chunk": 7, "marker": 8},
    Kind.SEND_RECEIPT: {"producer": 1, "sequence": 2},
    Kind.SEND_ERROR: {"producer": 1, "sequence": 2, "error": 3},
    Kind.MESSAGE: {"consumer": 1},
    Kind.ACK: {"consumer": 1, "txn": 6, "request": 8},
    Kind.FLOW: {"consumer": 1},
    Kind.UNSUBSCRIBE: {"consumer": 1, "request": 2},
    Kind.SUCCESS: {"request": 1},
    Kind.ERROR: {"request": 1, "error": 2},
    Kind.CLOSE_PRODUCER: {"producer": 1, "request": 2},
    Kind.CLOSE_CONSUMER: {"consumer": 1, "request": 2},
    Kind.PRODUCER_SUCCESS: {"request": 1},
    Kind.PARTITIONED_METADATA: {"topic": 1, "request": 2},
    Kind.PARTITIONED_METADATA_RESPONSE: {"request": 2, "error": 4},
    Kind.LOOKUP: {"topic": 1, "request": 2},
    Kind.LOOKUP_RESPONSE: {"url": 1, "request": 4, "error": 6},
    Kind.SEEK: {"consumer": 1, "request": 2},
    Kind.GET_LAST_MESSAGE_ID: {"consumer": 1, "request": 2},
    Kind.GET_LAST_MESSAGE_ID_RESPONSE: {"last_id": 1, "request": 2},
    Kind.ACK_RESPONSE: {"consumer": 1, "error": 4, "request": 6},
    Kind.NEW_TXN: {"request": 1, "ttl": 2},
    Kind.NEW_TXN_RESPONSE: _TXN_RESPONSE,
    Kind.ADD_PARTITION_TO_TXN: {"request": 1, "txn": 2, "partitions": 4},
    Kind.ADD_PARTITION_TO_TXN_RESPONSE: _TXN_RESPONSE,
    Kind.ADD_SUBSCRIPTION_TO_TXN: {"request": 1, "txn": 2},
    Kind.ADD_SUBSCRIPTION_TO_TXN_RESPONSE: _TXN_RESPONSE,
    Kind.END_TXN: {"request": 1, "txn": 2, "abort": 4},
    Kind.END_TXN_RESPONSE: _TXN_RESPONSE,
    Kind.END_TXN_ON_PARTITION: {"request": 1, "txn": 2, "topic": 4},
    Kind.END_TXN_ON_PARTITION_RESPONSE: _TXN_RESPONSE,
    Kind.END_TXN_ON_SUBSCRIPTION: {"request": 1, "txn": 2},
    Kind.END_TXN_ON_SUBSCRIPTION_RESPONSE: _TXN_RESPONSE,
    Kind.TC_CLIENT_CONNECT_REQUEST: {"request": 1},
    Kind.TC_CLIENT_CONNECT_RESPONSE: {"request": 1, "error": 2},
}

_Protobuf = dict[int, list[int | bytes]]

_VARINT, _SIZED = 0, 2
_SIZE = struct.Struct(">I")
_CHECKSUM_MAGIC = b"\x0e\x01"


def _take_varint(stream: BinaryIO) -> int:
    value = shift = 0
    while True:
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _decode(data: bytes) -> _Protobuf:
    """The commands above hold nothing but varints and sized fields."""
    stream = io.BytesIO(data)
    fields: _Protobuf = {}
    while stream.tell() < len(data):
        number, encoding = divmod(_take_varint(stream), 8)
        value = _take_varint(stream)
        fields.setdefault(number, []).append(stream.read(value) if encoding == _SIZED else value)
    return fields


def _encode(fields: _Protobuf) -> bytes:
    return b"".join(
        _varint(number * 8 + _VARINT) + _varint(value)
        if isinstance(value, int)
        else _varint(number * 8 + _SIZED) + _varint(len(value)) + value
        for number, values in fields.items()
        for value in values
    )


def sized(data: bytes) -> bytes:
    return _SIZE.pack(len(data)) + data


def _split_sized(data: bytes) -> tuple[bytes, bytes]:
    end = _SIZE.size + _SIZE.unpack_from(data)[0]
    return data[_SIZE.size : end], data[end:]


@dataclass(eq=False, repr=False)
class Frame:
    kind: Kind
    raw: bytes
    _body: _Protobuf
    entry: bytes
    """What follows the command in SEND and MESSAGE."""

    # What the link knows of its place in the conversation.
    connection: int = 0
    to_broker: bool = False
    topic: str = ""
    request: "Frame | None" = None
    seen_at: float = 0.0
    """When it reached the link, by `time.monotonic`: after it was sent, and before it arrives."""

    def _values(self, name: str) -> list[int | bytes]:
        return self._body.get(_FIELDS.get(self.kind, {}).get(name, 0), [])

    def number(self, name: str) -> int | None:
        return next((value for value in self._values(name) if isinstance(value, int)), None)

    def texts(self, name: str) -> list[str]:
        return [value.decode() for value in self._values(name) if isinstance(value, bytes)]

    @property
    def txn(self) -> int | None:
        return self.number("txn")

    @property
    def payload(self) -> bytes:
        """Of a SEND or MESSAGE, batched and compressed as it may be."""
        checksum_size = 6 if self.entry.startswith(_CHECKSUM_MAGIC) else 0
        return _split_sized(self.entry[checksum_size:])[1]

    def with_field(self, name: str, value: int | bytes) -> bytes:
        """The frame's bytes, with one field replaced."""
        return self._with_values(name, [value])

    def with_texts(self, name: str, texts: Iterable[str]) -> bytes:
        """Likewise, for a repeated field."""
        return self._with_values(name, [text.encode() for text in texts])

    def refused_as_lookup(self, error: int) -> bytes:
        """In place of this answer: a LOOKUP_RESPONSE that refuses the same request."""
        request = self.number("request")
        assert request is not None
        body = _encode({3: [_LOOKUP_FAILED], 4: [request], 6: [error], 7: [b"refused"]})
        return sized(sized(_encode({1: [Kind.LOOKUP_RESPONSE], Kind.LOOKUP_RESPONSE: [body]})))

    def followed_by_closing(self) -> bytes:
        """This answer, and then what a broker says to close the producer or consumer that asked."""
        assert self.request
        is_producer = self.request.kind == Kind.PRODUCER
        number = self.request.number("producer" if is_producer else "consumer")
        assert number is not None
        kind = Kind.CLOSE_PRODUCER if is_producer else Kind.CLOSE_CONSUMER
        command = _encode({1: [kind], kind: [_encode({1: [number], 2: [0]})]})
        return self.raw + sized(sized(command))

    def _with_values(self, name: str, values: list[int | bytes]) -> bytes:
        body = _encode({**self._body, _FIELDS[self.kind][name]: values})
        return sized(sized(_encode({1: [self.kind], self.kind: [body]})) + self.entry)

    def __repr__(self) -> str:
        numbers = (f"{n}={v}" for n in _FIELDS.get(self.kind, {}) if (v := self.number(n)))
        arrow = "->" if self.to_broker else "<-"
        return " ".join([f"#{self.connection}", arrow, self.kind.name, *numbers, self.topic])


def read_frame(stream: io.BufferedIOBase) -> Frame | None:
    """None once the stream has ended."""
    header = stream.read(_SIZE.size)
    if len(header) < _SIZE.size:
        return None
    (size,) = _SIZE.unpack(header)
    contents = stream.read(size)
    if len(contents) < size:
        return None
    command, entry = _split_sized(contents)
    envelope = _decode(command)
    number = envelope[1][0]
    kind = Kind(number) if isinstance(number, int) else Kind.OTHER
    body = envelope.get(kind, [b""])[0] if kind in _FIELDS else b""
    return Frame(kind, header + contents, _decode(body) if isinstance(body, bytes) else {}, entry)
