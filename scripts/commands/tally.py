"""Counting passes and failures in the reports of each kind of test."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree


@dataclass(frozen=True)
class Tally:
    passed: int = 0
    failed: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.passed + other.passed, self.failed + other.failed)

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed"

    def given_status(self, status: int) -> "Tally":
        """A program that failed, or ran no test, counts as a failure whatever it reported."""
        return Tally(self.passed, self.failed or int(status != 0 or self.passed == 0))


def _count(pattern: str, output: str) -> int:
    return len(re.findall(pattern, output, re.MULTILINE))


def tally_cmocka(output: str) -> Tally:
    """A test that started and did not pass has failed, even if it took the program with it."""
    passed = _count(r"^\[ +OK \] ", output)
    return Tally(passed, _count(r"^\[ RUN +\] ", output) - passed)


def tally_tap(output: str) -> Tally:
    return Tally(_count(r"^ok \d+ ", output), _count(r"^not ok \d+ ", output))


def tally_pg_regress(output: str) -> Tally:
    """PostgreSQL 16 changed the report's format to TAP."""
    return tally_tap(output) + Tally(
        _count(r"^test \S+ +\.\.\. ok ", output), _count(r"^test \S+ +\.\.\. FAILED", output)
    )


def tally_junit(report: Path) -> Tally:
    """A skipped test proved nothing, and so has failed."""
    if not report.exists():
        return Tally()
    # A test that fails and then fails to tear down is listed twice.
    failed: dict[tuple[str | None, str | None], bool] = {}
    for case in ElementTree.parse(report).iter("testcase"):
        if name := case.get("name"):
            test = case.get("classname"), name
            bad = any(child.tag in ("failure", "error", "skipped") for child in case)
            failed[test] = failed.get(test, False) or bad
    failures = sum(failed.values())
    return Tally(len(failed) - failures, failures)
