"""The comparison: every contender of a workload in turn, round after round."""

from collections import defaultdict
from collections.abc import Sequence

from bench import workloads
from bench.arrivals import ArrivalError
from bench.contenders import WORKLOADS
from bench.figures import Round, Samples
from bench.pgbench import Load
from bench.plan import Plan
from bench.testbed import Testbed

SECONDS = 6
LATENCY_RATE = 200
BULK_MESSAGES = 300_000
_CONSUMED_MESSAGES = 100_000

_SHORT_WARMUP = 1 / 6
# A bulk send is over in a second, and the Java producer gets faster until about its seventh.
_BULK_WARMUPS = 4


def _warmup_shares(workload: str, contender: str) -> list[float]:
    """The size of each turn in a warm-up round, as a share of a measured one.

    Short where a whole turn would warm nothing more: no JVM, a trickle, or no batches.
    """
    if contender == "none" or workload == "latency" or (workload, contender) == ("bulk", "default"):
        return [_SHORT_WARMUP]
    return [1] * (_BULK_WARMUPS if workload == "bulk" else 1)


def _round(bed: Testbed, plan: Plan, workload: str, contender: str, share: float) -> Round:
    topic, seconds = bed.topic("orders"), plan.scaled(SECONDS * share)
    match workload:
        case "commits":
            return workloads.commits(bed, contender, topic, Load(seconds))
        case "latency":
            return workloads.latency(bed, contender, topic, Load(seconds, rate=LATENCY_RATE))
        case "bulk":
            return workloads.bulk(bed, contender, topic, plan.scaled(BULK_MESSAGES * share))
        case _:
            return workloads.consume(bed, contender, plan.scaled(_CONSUMED_MESSAGES * share))


def _rounds(bed: Testbed, plan: Plan, workload: str) -> Samples:
    contenders = [name for name in WORKLOADS[workload] if name in plan.contenders]
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for number in range(-plan.warmup, plan.rounds):
        warming = number < 0
        label = f"warm-up {number + plan.warmup + 1}" if warming else f"round {number + 1}"
        # The order turns round, so that a steady drift favours nobody.
        for contender in contenders[:: -1 if number % 2 else 1]:
            try:
                for share in _warmup_shares(workload, contender) if warming else [1]:
                    outcome = _round(bed, plan, workload, contender, share)
            except ArrivalError as error:
                raise ArrivalError(f"{workload}, {label}, {contender}: {error}") from None
            print(f"{workload:<8}{label:<10}{contender:<9}{outcome}", flush=True)
            if not warming:
                for metric, figure in outcome.figures.items():
                    samples[metric][contender].append(figure)
    return samples


def compare(bed: Testbed, plan: Plan, names: Sequence[str]) -> Samples:
    samples: Samples = {}
    with bed.jvm("sink").opened(bed.topic("orders")):
        for workload in names:
            samples |= _rounds(bed, plan, workload)
    return samples
