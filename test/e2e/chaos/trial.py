"""What the chaos tests have in common: the load, the kills, and the verdict."""

import os
import secrets
import statistics
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing

from chaos.audit import audit_arrivals
from chaos.comparison import Faults
from chaos.observer import SUBSCRIPTION, Observer
from chaos.workload import Workload
from rig.judge import new_fence
from rig.waiting import PATIENCE, wait_until

SEED = int(os.environ.get("PG_PULSAR_SEED") or secrets.randbelow(10**9))

# Pulsar's defaults, in place of the rig's.
NO_RETENTION = {
    "defaultRetentionTimeInMinutes": "0",
    "defaultRetentionSizeInMB": "0",
    "brokerDeleteInactiveTopicsEnabled": "true",
}
NO_TRANSACTIONS = {"transactionCoordinatorEnabled": "false"}

# The counters of pulsar.status do not survive a crash.
_LOGGED = {
    "repairs": "repairing Pulsar transaction",
    "unverified deliveries": "could not verify that Pulsar transaction",
}


def wait_for_consumers(db, workload, patience=PATIENCE):
    with closing(db.connect()) as session:
        newest = "SELECT coalesce(max(position), 0) FROM applied"
        before = session.value(newest)
        wait_until(
            lambda: workload.check() or session.value(newest) > before,
            "consumers to commit",
            patience,
        )


class Trial:
    """As a context manager, it keeps up the load. `token` is the observer's."""

    def __init__(
        self, db, broker, routes, capsys, *, token=None, stages_acks=False, patience=PATIENCE
    ):
        self._db, self._broker, self._routes, self._capsys = db, broker, routes, capsys
        topics = [topic for source, target in routes for topic in (source.topic, target)]
        self._partitions_of = {topic.name: topic.partitions() for topic in topics}
        self.partitions = [name for names in self._partitions_of.values() for name in names]
        self.workload = Workload(db, routes, SEED, stages_acks=stages_acks)
        self.observer = Observer(broker.service_url, token, self.partitions)
        self._times = defaultdict(list)
        self._patience = patience

    def __enter__(self):
        self.say(f"seed {SEED}")
        with ExitStack() as load:
            load.enter_context(self.observer)
            load.enter_context(self.workload)
            self.wait_for_flow()
            self._load = load.pop_all()
        return self

    def __exit__(self, *failure):
        self._load.__exit__(*failure)

    def say(self, text):
        with self._capsys.disabled():
            print(f"\nchaos: {text}", end="", flush=True)

    def wait_for_flow(self):
        """Commits a message to every partition, and returns once the observer has each."""

        def has_arrived():
            assert not session.rows("SELECT * FROM pulsar.backlog WHERE state = 'in_doubt'")
            return not self.observer.lacking(fence)

        fence = new_fence()
        with closing(self._db.connect()) as session:
            with session.transaction():
                for partition in self.partitions:
                    session.send(partition, fence)
            try:
                wait_until(has_arrived, "a message on each partition", self._patience)
            except TimeoutError as error:
                backlog = session.rows("SELECT * FROM pulsar.backlog LIMIT 3")
                state = f"{self.observer.lacking(fence)}\n{self._db.status()}\n{backlog}"
                raise TimeoutError(f"{error}\n{state}") from None

    def run_kills(self, kills, strike):
        """A recovery is timed from when `strike` returns, with the relay and a broker up."""
        began, victims, broker_is_new = time.monotonic(), Counter(), False
        for number, kill in enumerate(kills, start=1):
            time.sleep(kill.after_seconds)
            strike(kill.victim)
            both_up = time.monotonic()
            victims[kill.victim] += 1
            if "broker" in kill.victim:
                broker_is_new = True
                self.observer.reconnect()
            if kill.is_interrupted:
                self.say(f"kill {number}: {kill.victim}; the next interrupts its recovery")
                continue

            self.wait_for_flow()
            seconds = time.monotonic() - both_up
            self._times["a broker" if broker_is_new else "PostgreSQL"].append(seconds)
            self.say(f"kill {number}: {kill.victim}; recovered in {seconds:.2f} s")
            wait_for_consumers(self._db, self.workload, self._patience)
            broker_is_new = False
        self.say(f"{victims.total()} kills in {time.monotonic() - began:.0f} s: {dict(victims)}")

    def drain(self):
        """Nothing may be left stuck, on either side."""
        self.wait_for_flow()
        wait_for_consumers(self._db, self.workload, self._patience)
        self.workload.stop_sending()
        self._db.wait_for_delivery()
        for source, _ in self._routes:
            source.wait_until_empty()
        # Consumers that lag and roll back get their keys parked, which empties the broker early.
        with closing(self._db.connect()) as session:
            parked = "SELECT 1 FROM pulsar.parked_store LIMIT 1"
            wait_until(lambda: not session.rows(parked), "the parked messages to be applied")
        self.workload.stop()
        self.wait_for_flow()  # Behind anything that the relay might wrongly still send.
        self._db.wait_for_delivery()
        admin = self._broker.admin
        wait_until(
            lambda: not any(admin.backlog(name, SUBSCRIPTION) for name in self.partitions),
            "the observer to have acknowledged everything",
        )
        wait_until(lambda: self._db.status().last_error is None, "the server to have no error")

    def _describe_sources(self):
        """Whether what was not applied is still on the broker, or its cursor has passed it."""
        unapplied = """
            SELECT count(*), min(position), max(position), (SELECT max(position) FROM sent) AS last
            FROM sent WHERE topic = %s AND token NOT IN (SELECT token FROM applied)"""
        with closing(self._db.connect()) as session:
            print(session.rows("SELECT * FROM pulsar.subscriptions"))
            for source, _ in self._routes:
                print(source.topic.name, session.rows(unapplied, source.topic.name))
                print("backlog on the broker:", source.backlog())
                for partition in self._partitions_of[source.topic.name]:
                    print(self._broker.admin.internal_stats(partition))

    def judge(self):
        """After `drain`."""

        def arrived(topic):
            return [self.observer.texts(name) for name in self._partitions_of[topic.name]]

        faults = audit_arrivals(self._db, self._routes, arrived)
        with closing(self._db.connect()) as session:
            sent = Counter(session.column("SELECT topic FROM sent"))
            applied = session.value("SELECT count(*) FROM applied")
        log = self._db.cluster.log()
        events = dict(self.workload.endings()) | {k: log.count(v) for k, v in _LOGGED.items()}
        self.say(f"{sent.total()} messages committed, {applied} consumed; {events}")
        for side, seconds in self._times.items():
            self.say(
                f"recovery from a kill of {side} ({len(seconds)} times):"
                f" median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s"
            )
        self.say(f"{faults}\n")
        if faults.lost:
            self._describe_sources()
        assert faults == Faults()
        assert sent.keys() == self._partitions_of.keys()

    def _pins_on_the_broker(self):
        return {
            partition
            for partition in self.partitions
            for name in self._broker.admin.subscriptions(partition)
            if name.startswith("pg_pulsar_pin_")
        }

    def check_pins(self, *, expected):
        """A pause must leave none. If they are `expected`, each partition has one before it."""
        self.wait_for_flow()
        assert self._pins_on_the_broker() == (set(self.partitions) if expected else set())
        with closing(self._db.connect()) as session:
            session.call("pause")
            wait_until(lambda: not session.rows("TABLE pulsar.pins"), "the pins to go")
        assert self._pins_on_the_broker() == set()

    def check_trimming(self):
        """Once the pins are gone, a broker without retention keeps nothing that was consumed."""

        def is_trimmed(partition):
            self._broker.admin.unload(partition)  # It trims when it loads a topic.
            ledgers = self._broker.admin.internal_stats(partition)["ledgers"]
            return ledgers[0]["ledgerId"] > self.observer.first_ledger(partition)

        wait_until(lambda: any(map(is_trimmed, self.partitions)), "the broker to trim")
