"""The result of an entry: that of each shard, and what they show together."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from isaproof.matrix.expectations import Expectation, Verdict, judge
from isaproof.targets import CaseResult
from isaproof_emu.errors import WrongCallError
from isaproof_emu.records import Executed, Fault

FAILING = ("failed", "error")
OUTCOMES = (*FAILING, "passed", "xpassed", "xfailed", "skipped")


class Status(StrEnum):
    NOT_RUN = "not run"
    PASSED = "passed"
    FAILED = "failed"


@dataclass(frozen=True)
class ShardResult:
    index: int  # From 1.
    seconds: float = 0.0
    not_run: str | None = None  # Why the CPU could not be served.
    backend: str = ""  # With its version.
    run: Mapping[str, Any] = field(default_factory=dict)  # What `isaproof run --json` writes.
    faults: tuple[Fault, ...] = ()
    diagnoses: tuple[str, ...] = ()  # One for each fault.
    trace: frozenset[Executed] = frozenset()
    cases: tuple[CaseResult, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        if self.problems or self.faults or any(case.outcome in FAILING for case in self.cases):
            return Status.FAILED
        return Status.PASSED if self.not_run is None else Status.NOT_RUN


@dataclass(frozen=True)
class EntryResult:
    name: str
    model: str
    backend: str  # As the entry asks for it.
    optional: bool
    shard_count: int
    expectations: tuple[Expectation, ...]
    shards: tuple[ShardResult, ...] = ()
    partial: bool = False  # The other shards were left out on purpose.

    @cached_property
    def cases(self) -> list[CaseResult]:
        return [case for shard in self.shards for case in shard.cases]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(case.outcome for case in self.cases)

    @cached_property
    def trace(self) -> frozenset[Executed]:
        return frozenset().union(*(shard.trace for shard in self.shards))

    @property
    def seconds(self) -> float:
        return sum(shard.seconds for shard in self.shards)

    @property
    def ran_on(self) -> str:
        return ", ".join(dict.fromkeys(shard.backend for shard in self.shards if shard.backend))

    @property
    def not_run(self) -> str:
        """Why, if no shard could run."""
        reasons = [shard.not_run for shard in self.shards]
        return "" if None in reasons else next(filter(None, reasons), "")

    @cached_property
    def verdicts(self) -> list[Verdict]:
        ran = [shard for shard in self.shards if shard.backend]
        complete = len(ran) == self.shard_count
        verdicts = judge(self.expectations, self.trace, complete=complete) if ran else []
        complaints = [problem for shard in ran for problem in shard.problems]
        return [verdict.overruled_by(complaints) for verdict in verdicts]

    @cached_property
    def problems(self) -> list[str]:
        """What fails the entry, apart from its tests and faults."""
        found = [problem for shard in self.shards for problem in shard.problems]
        present = {shard.index for shard in self.shards}
        missing = [str(index) for index in range(1, self.shard_count + 1) if index not in present]
        if not present:
            found.append("There is no result for this entry: its job did not run, or died.")
        elif missing and not self.partial:
            found.append(
                f"There is no result for shard {', '.join(missing)} of {self.shard_count}."
            )
        if not self.not_run:
            found += [
                f"Shard {shard.index} of {self.shard_count} did not run. {shard.not_run}"
                for shard in self.shards
                if shard.not_run is not None
            ]
        elif not self.optional:
            found.append(self.not_run)
        ran = self.counts.keys() - {"skipped"}
        if not (found or ran or self.not_run or self.partial or self.diagnoses):
            reasons = [f"All were skipped, the first for: {c.message}" for c in self.cases[:1]]
            found.append("\n".join(["No test ran.", *reasons]))
        found += [verdict.complaint for verdict in self.verdicts if verdict.met is False]
        return list(dict.fromkeys(found))

    @cached_property
    def diagnoses(self) -> list[tuple[Fault, str, list[str]]]:
        """Each fault, with its diagnosis and the tests that it failed."""
        found = []
        for shard in self.shards:
            tests: dict[int, list[str]] = {}
            for case in shard.cases:
                for index in case.faults:
                    tests.setdefault(index, []).append(case.nodeid)
            for index, (fault, text) in enumerate(zip(shard.faults, shard.diagnoses, strict=True)):
                found.append((fault, text, tests.get(index, [])))
        return found

    @property
    def other_failures(self) -> list[CaseResult]:
        """The failing tests that no fault explains."""
        return [case for case in self.cases if case.outcome in FAILING and not case.faults]

    @cached_property
    def status(self) -> Status:
        if self.problems or any(shard.status is Status.FAILED for shard in self.shards):
            return Status.FAILED
        return Status.NOT_RUN if self.not_run else Status.PASSED

    @property
    def tally(self) -> str:
        return ", ".join(f"{self.counts[name]} {name}" for name in OUTCOMES if self.counts[name])

    @property
    def expectations_met(self) -> str:
        met = [verdict.met for verdict in self.verdicts]
        undecided = f", {met.count(None)} undecided" if None in met else ""
        return f"{met.count(True)} of {len(met)} met{undecided}" if met else ""


def overall(results: Sequence[EntryResult]) -> Status:
    return max((result.status for result in results), key=list(Status).index)


def headline(results: Sequence[EntryResult]) -> str:
    counts = Counter(result.status for result in results)
    parts = [f"{counts[status]} {status}" for status in reversed(Status) if counts[status]]
    return f"{len(results)} {'entry' if len(results) == 1 else 'entries'}: {', '.join(parts)}"


def merge(results: Iterable[EntryResult]) -> list[EntryResult]:
    """One result for each name. Of two for one shard, a failure counts first, then a pass."""
    firsts: dict[str, EntryResult] = {}
    shards: dict[str, dict[int, ShardResult]] = {}
    for result in results:
        first = firsts.setdefault(result.name, result)
        for setting in ("model", "backend", "shard_count", "expectations"):
            if getattr(first, setting) != getattr(result, setting):
                raise WrongCallError(
                    f"A result of {result.name} was made from another version of the matrix: they "
                    f"differ in {setting.replace('_', ' ')}. Run it again, or leave that file out."
                )
        if not result.optional:
            firsts[result.name] = replace(first, optional=False)
        kept = shards.setdefault(result.name, {})
        for shard in result.shards:
            rivals = (shard, kept.get(shard.index, shard))
            kept[shard.index] = max(rivals, key=lambda rival: list(Status).index(rival.status))
    return [
        replace(first, shards=tuple(shard for _, shard in sorted(shards[name].items())))
        for name, first in firsts.items()
    ]
