"""Finding a Java runtime that can run the broker."""

import os
import re
import shutil
import subprocess
from pathlib import Path

OLDEST_JAVA = 17


def _version(java: Path) -> int:
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    match = re.search(r'version "(\d+)', banner)
    return int(match[1]) if match else 0


def find_java() -> Path | None:
    """JAVA_HOME's, the one on PATH or any installed one: the first that is new enough."""
    candidates = [Path(home, "bin/java")] if (home := os.environ.get("JAVA_HOME")) else []
    candidates += [Path(found)] if (found := shutil.which("java")) else []
    candidates += sorted(Path("/usr/lib/jvm").glob("*/bin/java"))
    return next((j for j in candidates if j.is_file() and _version(j) >= OLDEST_JAVA), None)
