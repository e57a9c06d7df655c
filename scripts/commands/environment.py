"""A Python environment with the pinned packages, kept in the cache."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from rig.paths import CHECKOUT, cache_entry
from rig.progress import run_quietly, step


def _pins(name: str) -> list[str]:
    return (CHECKOUT / "test" / name).read_text().split()


def _install(root: Path, pins: list[str]) -> None:
    print(f"About to install from PyPI: {' '.join(pins)}", file=sys.stderr)
    with step(f"Installing them into {root}"):
        if not root.exists():
            run_quietly([sys.executable, "-m", "venv", root])
        run_quietly([root / "bin/python", "-m", "pip", "install", *pins])


def python_environment(*, linters: bool = False) -> Path:
    """The environment's directory of programs. Changing a pin makes a new environment."""
    pins, linter_pins = _pins("requirements.txt"), _pins("requirements-lint.txt")
    identity = repr((sys.base_prefix, sys.version_info[:2], pins, linter_pins))
    with cache_entry(f"python-{hashlib.sha256(identity.encode()).hexdigest()[:12]}") as root:
        # An environment cannot be built elsewhere and renamed, so a mark says that it is whole.
        complete, has_linters = root / "complete", root / "has-linters"
        if not complete.exists():
            shutil.rmtree(root, ignore_errors=True)
            _install(root, pins)
            complete.touch()
        if linters and not has_linters.exists():
            _install(root, linter_pins)
            has_linters.touch()
        return root / "bin"


def restart_with_packages(module: str) -> None:
    """Starts over in the Python environment, unless this is it."""
    programs = python_environment()
    if Path(sys.prefix) != programs.parent:
        python = str(programs / "python")
        os.execv(python, [python, "-m", module, *sys.argv[1:]])
