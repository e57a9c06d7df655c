"""Waiting for a condition instead of for a time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 90.0
"""Seconds after which something that should have happened is taken never to happen.

A restarted broker sometimes spends 30 s recovering its transaction buffers.
"""


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return result
