"""A Python environment with the pinned packages, kept in the cache."""

import hashlib
import shutil
import sys
from pathlib import Path

from rig.paths import CHECKOUT, cache_entry
from rig.progress import run_quietly, step


def python_environment(*, linters: bool = False) -> Path:
    """The environment's directory of programs. Changing a pin makes a new environment."""
    names = ["requirements.txt", *(["requirements-lint.txt"] if linters else [])]
    pins = [pin for name in names for pin in (CHECKOUT / "test" / name).read_text().split()]
    identity = repr((sys.base_prefix, sys.version_info[:2], pins))
    with cache_entry(f"python-{hashlib.sha256(identity.encode()).hexdigest()[:12]}") as root:
        # An environment cannot be built elsewhere and renamed, so a mark says that it is whole.
        complete = root / "complete"
        if not complete.exists():
            print(f"About to install from PyPI: {' '.join(pins)}", file=sys.stderr)
            with step(f"Installing them into {root}"):
                shutil.rmtree(root, ignore_errors=True)
                run_quietly([sys.executable, "-m", "venv", root])
                run_quietly([root / "bin/python", "-m", "pip", "install", *pins])
            complete.touch()
        return root / "bin"
