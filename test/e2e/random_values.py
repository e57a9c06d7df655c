"""Random scalars that favour the edges, and the JSON that decoding is to make of them."""

import math
import os
import random
import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def seeded(purpose):
    return random.Random(f"{os.environ.get('PG_PULSAR_SEED', '1')} {purpose}")


def integer(rng, bits, *, signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return rng.choice([low, high, 0, rng.randint(low, high) >> rng.randrange(bits)])


def text(rng):
    return "".join(rng.choices('ab "\\\n\x7fü€😀', k=rng.randrange(6)))


def floating(rng, size):
    code = "<f" if size == 4 else "<d"
    (any_bits,) = struct.unpack(code, rng.randbytes(size))
    number = rng.choice([any_bits, any_bits, rng.uniform(-9, 9), 0.0, math.inf, -math.inf])
    return math.nan if math.isnan(number) else struct.unpack(code, struct.pack(code, number))[0]


class Float:
    """Equals any JSON that reads as this number, at this size."""

    def __init__(self, number, size):
        self.number, self.code = number, "<f" if size == 4 else "<d"

    def __eq__(self, other):
        if not math.isfinite(self.number):
            return other == {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[str(self.number)]
        return isinstance(other, int | Decimal) and struct.pack(
            self.code, float(other)
        ) == struct.pack(self.code, self.number + 0.0)

    __hash__ = None

    def __repr__(self):
        return repr(self.number)


def hex_text(data):
    return "\\x" + data.hex()


def fraction_text(nanos):
    return f".{nanos:09}".rstrip("0") if nanos else ""


def timestamp_text(seconds, nanos, zone):
    whole = (EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None)
    return whole.isoformat() + fraction_text(nanos) + zone
