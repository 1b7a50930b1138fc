"""One CPU to run the tests on, with everything that says how."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from isaproof_emu.backends import AUTO
from isaproof_emu.models import CpuModel
from isaproof_emu.records import RunResult


@dataclass(frozen=True)
class Target:
    name: str
    model: CpuModel
    backend: str = AUTO
    with_: tuple[str, ...] = ()  # Paths in it are absolute.
    python: str | None = None
    cmake: Path | None = None  # The project whose CTest tests are run.
    trace: bool = False
    watch: tuple[str, ...] = ()  # See Job.watch.
    pytest_args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None  # Seconds for one test.
    shard: tuple[int, int] = (1, 1)  # Which, of how many.
    optional: bool = False
    allow_unchecked: bool = False
    expect: Mapping[str, object] = field(default_factory=dict)  # What `cpu_model.expect` gives.


@dataclass(frozen=True)
class CaseResult:
    """One test's result, or a collection error."""

    nodeid: str
    outcome: str  # passed, failed, error, skipped, xfailed or xpassed.
    duration: float = 0.0
    message: str = ""  # The failure's text or the skip's reason.
    faults: tuple[int, ...] = ()  # Indices into the run's faults.


@dataclass(frozen=True)
class TargetResult:
    target: Target
    run: RunResult | None  # None if the target could not run, with the reason under `problems`.
    cases: tuple[CaseResult, ...] = ()
    problems: tuple[str, ...] = ()  # What fails the target apart from its tests.
