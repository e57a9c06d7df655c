"""What a call of txn_cud costs, beside the same statement run directly and dblink_exec.

One pgbench client runs each contender in turn, round after round, against a throwaway cluster.
Each ratio is taken within a round, and the median is reported. No broker is needed.
"""

import os
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from bench.pgbench import pgbench
from bench.plan import Plan
from bench.report import table
from rig.cluster import Cluster
from rig.installation import Installation

_SECONDS = 2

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
    options = "--protocol=simple", f"--time={seconds}"
    rate = pgbench(cluster, cluster.environment(), contender.script(), *options)
    return 1e6 / rate / contender.calls


def _tables(costs: Mapping[Contender, list[float]]) -> list[str]:
    times = [[of.name, f"{statistics.median(samples):.0f}"] for of, samples in costs.items()]
    rows = []
    for contender, baseline, target in _TARGETS:
        ratios = [
            ours / theirs for ours, theirs in zip(costs[contender], costs[baseline], strict=True)
        ]
        median, spread = (
            f"{statistics.median(ratios):.2f}",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
        )
        rows.append([contender.name, baseline.name, median, spread, f"at most {target}"])
    return [
        table(["Call", "Time (µs)"], times),
        table(["Call", "Time, relative to", "Ratio", "Range", "Target"], rows),
        f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}",
    ]


def measure_correlation(
    installation: Installation, plan: Plan, settings: Mapping[str, str]
) -> list[str]:
    """The sections of the report."""
    costs: dict[Contender, list[float]] = {
        contender: [] for contender in (_DIRECT, _OPEN_ID, _DBLINK, _NO_ID, _NO_ID_REMOTE)
    }
    with Cluster(installation, {"fsync": "on", **settings}) as cluster:
        _set_up(cluster)
        for number in range(1, plan.rounds + 1):
            for contender, samples in costs.items():
                samples.append(_microseconds_per_call(cluster, contender, plan.scaled(_SECONDS)))
                print(f"round {number}  {contender.name:<34}{samples[-1]:>9.0f} µs", flush=True)
    return _tables(costs)
