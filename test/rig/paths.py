"""Where things are kept."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / "build"


def cache() -> Path:
    """The directory for downloads, shared by all of a user's checkouts."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pg_pulsar"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextmanager
def cache_entry(name: str) -> Iterator[Path]:
    """The path of one entry of the cache, locked against other runs that would fill it."""
    with (cache() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield cache() / name
