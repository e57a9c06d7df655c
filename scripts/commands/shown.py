"""Running a test program in full view."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rig.paths import CHECKOUT
from rig.processes import uninterrupted


def run_shown(
    command: Sequence[str | Path], env: Mapping[str, str], *, record: list[str] | None = None
) -> int:
    """Shows a command's output, and keeps it in `record`. If interrupted, lets it clean up."""
    process = subprocess.Popen(
        command,
        cwd=CHECKOUT,
        env=env,
        stdout=None if record is None else subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        # Out of the terminal's reach, so that one Ctrl-C interrupts it once.
        start_new_session=True,
    )
    try:
        if record is not None and process.stdout is not None:
            for line in process.stdout:
                print(line, end="", flush=True)
                record.append(line)
        return process.wait()
    except BaseException:
        with uninterrupted(), suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
            process.communicate()
        raise
