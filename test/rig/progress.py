"""Slow set-up steps, shown as they run."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rig.errors import RigError
from rig.processes import last_lines


@contextmanager
def step(title: str) -> Iterator[None]:
    """Prints the title, a dot every two seconds, and how the step ended."""
    finished = threading.Event()

    def tick() -> None:
        while not finished.wait(2):
            print(".", end="", file=sys.stderr, flush=True)

    print(f"{title} ...", end="", file=sys.stderr, flush=True)
    started = time.monotonic()
    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    outcome = "stopped"
    try:
        yield
        outcome = f"done ({time.monotonic() - started:.0f} s)"
    finally:
        finished.set()
        ticker.join()
        print(f" {outcome}", file=sys.stderr, flush=True)


def run_quietly(
    command: Sequence[str | Path], *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    """Returns a command's output, which is shown only if it fails."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise RigError(f"cannot run {command[0]}: {error.strerror}") from error
        try:
            status = process.wait()
        except KeyboardInterrupt:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait()
            raise
        output.seek(0)
        text = output.read()
    if status != 0:
        raise RigError(f"`{' '.join(map(str, command))}` failed:\n{last_lines(text, 60)}")
    return text
