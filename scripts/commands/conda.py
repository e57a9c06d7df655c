"""Other versions of PostgreSQL than the system's, from conda-forge."""

import os
import shutil
import sys
from pathlib import Path

from rig.errors import RigError
from rig.paths import cache_entry
from rig.progress import run_quietly, step

# Root's clusters run as another user, to whom root's own cache is closed.
_ROOTS_PREFIXES = Path("/var/cache/pg_pulsar")


def conda_postgres(major: int) -> Path:
    """Its directory of programs."""
    with cache_entry(f"postgresql-{major}") as entry:
        prefix = _ROOTS_PREFIXES / entry.name if os.geteuid() == 0 else entry
        complete = prefix / "complete"
        if not complete.exists():
            if not shutil.which("micromamba"):
                raise RigError(f"install PostgreSQL {major}, or micromamba to fetch it with")
            print(f"About to install from conda-forge: postgresql={major}", file=sys.stderr)
            with step(f"Installing it into {prefix}"):
                shutil.rmtree(prefix, ignore_errors=True)
                create = ["micromamba", "create", "--yes", f"--prefix={prefix}"]
                channel = ["--override-channels", "--channel=conda-forge"]
                run_quietly([*create, *channel, f"postgresql={major}"])
            complete.touch()
        return prefix / "bin"
