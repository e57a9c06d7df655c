"""Choosing whom to kill -9, and doing it."""

import os
import random
import signal
from contextlib import closing
from dataclasses import dataclass

from chaos.workload import APPLICATION
from rig.processes import children_of, is_alive
from rig.waiting import wait_until

# Dealt like cards, so that a short run has each. A broker takes long to start.
VICTIMS = ["backend", "relay", "relay", "postmaster", "cluster", "broker"]


@dataclass(frozen=True)
class Kill:
    victim: str
    after_seconds: float
    interrupts_recovery: bool
    """It does not wait until messages flow again after the kill before."""


def schedule(count, seed):
    dice = random.Random(f"{seed} kills")
    victims = []
    while len(victims) < count:
        victims += dice.sample(VICTIMS, len(VICTIMS))
    kills = []
    for victim in victims[:count]:
        hasty = bool(kills) and dice.random() < 0.25
        kills.append(Kill(victim, dice.uniform(0, 0.15 if hasty else 1.5), hasty))
    return kills


def _kill_backend(db):
    query = "SELECT pid FROM pg_stat_activity WHERE application_name = %s ORDER BY xact_start"
    with closing(db.connect()) as session:
        pids = wait_until(lambda: session.column(query, APPLICATION), "a worker to connect")
    db.cluster.kill_process(pids[0])


def _kill_postmaster(cluster):
    """Its children have to notice, and leave by themselves."""
    pid = int((cluster.data / "postmaster.pid").read_text().split()[0])
    os.kill(pid, signal.SIGSTOP)  # So that it starts no more of them.
    children = children_of(pid)
    os.kill(pid, signal.SIGKILL)
    wait_until(
        lambda: not cluster.running and not any(map(is_alive, children)),
        "the postmaster's children to exit",
    )


def strike(victim, db, broker):
    """Returns once the relay and the broker are both up again."""
    if victim == "backend":
        _kill_backend(db)
    elif victim == "relay":
        db.cluster.kill_process(db.relay_pid())
    elif victim == "postmaster":
        _kill_postmaster(db.cluster)
        db.cluster.start()
    elif victim == "cluster":
        db.cluster.kill()
        db.cluster.start()
    else:
        broker.kill()
        broker.start()
    db.relay_pid()
