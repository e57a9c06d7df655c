"""What a call of txn_cud costs, beside the same statement run directly and dblink_exec.

    PYTHONPATH=test python3 bench/correlation.py

One pgbench client runs each contender in turn, round after round, against a throwaway cluster.
Each ratio is taken within a round, and the median is reported. No broker is needed.
"""

import argparse
import os
import re
import shutil
import statistics
from dataclasses import dataclass

from rig.cluster import Cluster, forget_libpq_variables
from rig.installation import staged_installation
from rig.processes import unwind_on_signals

_LITERAL = "INSERT INTO names(name) VALUES ('A')"
_BOUND = "'INSERT INTO names(name) VALUES (?)', 'A'"
_QUOTED = f"$q${_LITERAL}$q$"

# Calls in each transaction, so that its beginning and its commit count for little.
_BATCH = 500


@dataclass(frozen=True)
class Contender:
    name: str
    call: str
    begin: str = ""
    commit: str = ""

    @property
    def calls(self) -> int:
        return _BATCH if self.commit else 1

    def script(self) -> str:
        lines = [self.begin, *[self.call] * self.calls, self.commit]
        return "".join(f"{line};\n" for line in lines if line)


_DIRECT = Contender("directly, in an open transaction", _LITERAL, "BEGIN", "COMMIT")
_OPEN_ID = Contender(
    "txn_cud on an open id",
    f"SELECT pulsar.txn_cud(NULL, {_BOUND}, 't1')",
    commit="SELECT pulsar.txn_cud(NULL, 'COMMIT', 't1')",
)
_DBLINK = Contender("dblink_exec on a new connection", f"SELECT dblink_exec('loop', {_QUOTED})")
_NO_ID = Contender("txn_cud with no id", f"SELECT pulsar.txn_cud(NULL, {_BOUND})")
_NO_ID_REMOTE = Contender("the same on a datasource", f"SELECT pulsar.txn_cud('loop', {_BOUND})")

# Each contender, what it is measured against, and the most that it may cost.
_TARGETS = [(_OPEN_ID, _DIRECT, 3), (_NO_ID, _DBLINK, 1), (_NO_ID_REMOTE, _DBLINK, 1)]


def _set_up(cluster: Cluster) -> None:
    script = f"""
        CREATE EXTENSION pg_pulsar;
        CREATE EXTENSION dblink;
        CREATE SERVER loop FOREIGN DATA WRAPPER dblink_fdw
            OPTIONS (host '{cluster.directory}', port '{cluster.port}', dbname 'postgres');
        CREATE USER MAPPING FOR CURRENT_USER SERVER loop OPTIONS (user 'postgres');
        CREATE TABLE names (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text)"""
    cluster.run_as_owner("psql", "-X", "--command", script)


def _microseconds_per_call(cluster: Cluster, contender: Contender, seconds: int) -> float:
    script = cluster.directory / "contender.sql"
    script.write_text(contender.script())
    script.chmod(0o644)
    report = cluster.run_as_owner("pgbench", "--no-vacuum", f"--time={seconds}", "--file", script)
    (rate,) = re.findall(r"^tps = ([\d.]+)", report, re.MULTILINE)
    return 1e6 / float(rate) / contender.calls


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures the cost of txn_cud.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="for each contender in a round")
    arguments = parser.parse_args()
    forget_libpq_variables()
    unwind_on_signals()

    pg_config = os.environ.get("PG_CONFIG") or shutil.which("pg_config") or "pg_config"
    costs: dict[Contender, list[float]] = {
        contender: [] for contender in (_DIRECT, _OPEN_ID, _DBLINK, _NO_ID, _NO_ID_REMOTE)
    }
    with (
        staged_installation(pg_config) as installation,
        Cluster(installation, {"fsync": "on"}) as cluster,
    ):
        _set_up(cluster)
        for _ in range(arguments.rounds):
            for contender, samples in costs.items():
                samples.append(_microseconds_per_call(cluster, contender, arguments.seconds))

    print(f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}\n")
    for contender, samples in costs.items():
        print(f"{contender.name:<34}{statistics.median(samples):>9.0f} µs a call")
    print()
    for contender, baseline, target in _TARGETS:
        ratios = [
            ours / theirs for ours, theirs in zip(costs[contender], costs[baseline], strict=True)
        ]
        print(
            f"{contender.name:<26}{statistics.median(ratios):>5.2f}"
            f" ({min(ratios):.2f} to {max(ratios):.2f}; at most {target}) of: {baseline.name}"
        )


if __name__ == "__main__":
    main()
