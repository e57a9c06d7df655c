"""The hardware, versions and options of a run."""

import os
import platform
import re
import shlex
import sys
from datetime import date
from pathlib import Path

from bench.jvm import java, peer_jars
from bench.report import table
from bench.testbed import Testbed
from rig.broker import Broker
from rig.errors import RigError
from rig.paths import CHECKOUT
from rig.progress import run_quietly
from rig.releases import chosen_release

_SETTINGS = ("fsync", "synchronous_commit", "wal_level", "shared_buffers")


def _hardware() -> str:
    models = re.findall(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = f"{len(os.sched_getaffinity(0))} cores ({models[0] if models else platform.machine()})"
    return f"{cores}, {gigabytes:.0f} GB, Linux {platform.release().split('-')[0]}"


def _commit() -> str:
    try:
        return run_quietly(["git", "describe", "--always", "--dirty"], cwd=CHECKOUT).strip()
    except RigError:
        return "unknown"


def _library_version(name: str) -> str:
    return next(peer_jars().glob(f"{name}-[0-9]*.jar")).stem.removeprefix(f"{name}-")


def conditions_table(bed: Testbed) -> str:
    postgres = bed.session.value("SHOW server_version").split()[0]
    settings = ", ".join(f"`{name}={bed.session.value(f'SHOW {name}')}`" for name in _SETTINGS)
    own_broker = isinstance(bed.broker, Broker)
    peers = [
        run_quietly([java(), "--version"]).splitlines()[0],
        f"Pulsar client {_library_version('pulsar-client')}",
        f"Debezium {_library_version('debezium-embedded')}",
    ]
    rows = [
        ["Command", f"`{shlex.join(['scripts/bench', *sys.argv[1:]])}`"],
        ["Commit", f"{_commit()}, run on {date.today()}"],
        ["Hardware", _hardware()],
        ["PostgreSQL", f"{postgres}, with {settings}"],
        ["Pulsar", f"{chosen_release().version}, standalone" if own_broker else "an existing one"],
        ["Java", ", ".join(peers)],
    ]
    return table(["Condition", "Value"], rows)
