"""Running an extension that was built with ASan and UBSan in a server that was not."""

import os
import shlex
from pathlib import Path

from rig.progress import run_quietly

SANITIZE_VARIABLE = "PG_PULSAR_SANITIZE"

# Every report ends its process, which the tests then see as a crash.
SANITIZER_FLAGS = [
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    "-fno-omit-frame-pointer",
]
_OPTIONS = {
    # PostgreSQL frees nothing at exit.
    "ASAN_OPTIONS": "detect_leaks=0:abort_on_error=1",
    "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
}

# The server hangs if one of its libraries allocates before ASan is ready.
_STARTER = """\
void __asan_init(void);
__attribute__((constructor)) static void start(void) { __asan_init(); }
"""


def sanitizing() -> bool:
    return os.environ.get(SANITIZE_VARIABLE) == "1"


def sanitizer_settings(directory: Path, runtime: str) -> dict[str, str]:
    """The environment in which a server has ASan's library. It needs a file in `directory`."""
    source, starter = directory / "starter.c", directory / "starter.so"
    source.write_text(_STARTER)
    run_quietly(["gcc", "-shared", "-fPIC", "-Wl,-z,initfirst", "-o", starter, source])
    starter.chmod(0o755)
    return _OPTIONS | {"LD_PRELOAD": f"{runtime} {starter}"}


def preload_sanitizers(postgres: Path) -> None:
    """Replaces a staged server program by a script that runs it with ASan's library."""
    runtime = run_quietly(["gcc", "-print-file-name=libasan.so"]).strip()
    settings = sanitizer_settings(postgres.parent, runtime)
    program = postgres.rename(postgres.with_name("postgres-unsanitized"))
    command = shlex.join(["env", *(f"{k}={v}" for k, v in settings.items()), str(program)])
    postgres.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    postgres.chmod(0o755)
