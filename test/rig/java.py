"""Finding a Java runtime that can run the broker."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from rig.releases import DEFAULT_RELEASE, RELEASES, chosen_release

OLDEST_JAVA = RELEASES[DEFAULT_RELEASE].oldest_java


@functools.cache
def _version(java: Path) -> int:
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    match = re.search(r'version "(\d+)', banner)
    return int(match[1]) if match else 0


def can_compile(java: Path) -> bool:
    return java.resolve().with_name("javac").exists()


def find_java() -> Path | None:
    """JAVA_HOME's, the one on PATH or any installed one: the first new enough, JDKs first."""
    candidates = [Path(home, "bin/java")] if (home := os.environ.get("JAVA_HOME")) else []
    candidates += [Path(found)] if (found := shutil.which("java")) else []
    candidates += sorted(Path("/usr/lib/jvm").glob("*/bin/java"))
    candidates.sort(key=can_compile, reverse=True)
    oldest = chosen_release().oldest_java
    return next((j for j in candidates if j.is_file() and _version(j) >= oldest), None)
