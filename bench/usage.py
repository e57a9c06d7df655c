"""What processes cost, as /proc tells it."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rig.processes import children_of, process_status

_TICKS = os.sysconf("SC_CLK_TCK")
_LISTENING = "0A"


def cpu_seconds(pid: int) -> float:
    """Of all its threads, and of the children that it has reaped."""
    return sum(map(int, process_status(pid)[11:15])) / _TICKS


def family_cpu_seconds(parent: int) -> float:
    """Of a process and its children, living or dead."""
    while True:
        reaped = process_status(parent)[13:15]
        total = cpu_seconds(parent) + sum(map(cpu_seconds, children_of(parent)))
        # A child that was reaped meanwhile may have been missed.
        if process_status(parent)[13:15] == reaped:
            return total


def precise_cpu_seconds(pid: int) -> float:
    """Of its threads, from the scheduler's count of nanoseconds."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def private_megabytes(pid: int) -> float:
    """Resident memory, less shared buffers and mapped files."""
    (kilobytes,) = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) / 1024


@contextmanager
def memory_samples(pid: int) -> Iterator[list[float]]:
    """A list that gains the process's `private_megabytes` twenty times a second."""
    samples = [private_megabytes(pid)]
    finished = threading.Event()

    def sample() -> None:
        while not finished.wait(0.05):
            samples.append(private_megabytes(pid))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        finished.set()
        sampler.join()


def listener_on(port: int) -> int | None:
    """The process that listens on a TCP port of this machine, if we may see it."""
    tables = Path("/proc/net").glob("tcp*")
    rows = (line.split() for table in tables for line in table.read_text().splitlines()[1:])
    sockets = {
        f"socket:[{row[9]}]"
        for row in rows
        if row[1].endswith(f":{port:04X}") and row[3] == _LISTENING
    }
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    if str(descriptor.readlink()) in sockets:
                        return int(process.name)
    return None
