"""Running pgbench."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rig.cluster import Cluster
from rig.errors import RigError
from rig.progress import run_quietly


@dataclass(frozen=True)
class Load:
    seconds: int
    clients: int = 8
    rate: int = 0
    """Transactions a second, of all clients together; zero for as many as they can."""

    def options(self) -> list[str]:
        throttle = [f"--rate={self.rate}"] if self.rate else []
        return [f"--time={self.seconds}", f"--client={self.clients}", *throttle]


def pgbench(cluster: Cluster, environment: Mapping[str, str], script: str, *options: str) -> float:
    """Transactions a second, with prepared statements unless the options say otherwise."""
    file = cluster.directory / "pgbench.sql"
    file.write_text(script)
    program = cluster.installation.bindir / "pgbench"
    common = ["--no-vacuum", "--protocol=prepared", "--random-seed=rand", f"--file={file}"]
    report = run_quietly([program, *common, *options], env=environment)
    if not (rate := re.search(r"^tps = ([\d.]+)", report, re.MULTILINE)):
        raise RigError(f"pgbench finished no transaction:\n{report}")
    return float(rate[1])
