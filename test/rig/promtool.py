"""Prometheus's tool for testing alerts."""

import shutil
from pathlib import Path

from rig.paths import cache


def promtool() -> Path:
    """The system's, or else the place where scripts/test puts one."""
    return Path(shutil.which("promtool") or cache() / "promtool")
