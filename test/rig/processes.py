"""Child processes that do not outlive the run."""

import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def unwind_on_signals() -> None:
    """Makes SIGTERM and SIGHUP act as Ctrl-C does, so that every `with` block cleans up."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and its like until the block is done."""
    if not _on_main_thread():
        yield
        return
    held: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: held.append(number)) for n in _ENDING_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def spawn_server(
    command: Sequence[str | Path],
    *,
    log: Path,
    orphan_signal: signal.Signals,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    setpriv_options: Sequence[str] = (),
) -> subprocess.Popen[bytes]:
    """Starts a server out of the terminal's reach; it gets `orphan_signal` if we are killed."""
    # Linux sends that signal when the starting *thread* ends.
    orphaned = ["--pdeathsig", orphan_signal.name] if _on_main_thread() else []
    with log.open("ab") as output:
        return subprocess.Popen(
            ["setpriv", *setpriv_options, *orphaned, "--", *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )


def last_lines(text: str, count: int = 30) -> str:
    """The end of a log, for an error message."""
    return "\n".join(text.splitlines()[-count:])


def process_status(pid: int) -> list[str]:
    """The fields of /proc/<pid>/stat from the state on; empty if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    return process_status(pid)[:1] not in ([], ["Z"])


def children_of(parent: int) -> list[int]:
    pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if process_status(pid)[1:2] == [str(parent)]]
