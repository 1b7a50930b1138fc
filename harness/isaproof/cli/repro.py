"""`isaproof repro`: run a command on the CPU that a bug report describes."""

import json
from pathlib import Path
from typing import BinaryIO

import click

from isaproof.bugreport.fitting import short_name
from isaproof.bugreport.reading import Reading, read_report
from isaproof.bugreport.stand_in import guest_for
from isaproof.cli.options import (
    backend_option,
    json_option,
    keep_going_option,
    package_options,
    write_json,
)
from isaproof.cli.run import execute
from isaproof.jobs import Packages
from isaproof_emu.errors import IsaproofError, WrongCallError
from isaproof_emu.models import CpuModel
from isaproof_emu.records import SCHEMA, Guest

MAX_REPORT_BYTES = 10_000_000
REQUEST = """\
The report names no CPU that the crash can be reproduced on. Send the reporter this:

    Could you run this on the machine that crashes, in the same VM or container,
    and paste the whole output?

        Linux:  lscpu; grep -m1 -iE '^(flags|features)' /proc/cpuinfo
        macOS:  sysctl machdep.cpu hw.optional

    If you have gdb, the instruction helps too:

        gdb -batch -ex run -ex 'x/i $pc' -ex bt --args YOUR COMMAND

`isaproof bisect -- COMMAND` finds the CPUs that a command fails on without a report."""


@click.command()
@click.argument("report", type=click.File("rb"))
@backend_option
@package_options
@json_option
@keep_going_option
@click.argument("command_line", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
def command(
    report: BinaryIO,
    backend: str,
    with_: tuple[str, ...],
    no_deps: bool,
    python: str | None,
    json_file: Path | None,
    keep_going: bool,
    command_line: tuple[str, ...],
) -> None:
    """Read the CPU from a bug report, and run COMMAND on it.

    REPORT is a file, or - for stdin. With no COMMAND, only say what was read.
    """
    data = report.read(MAX_REPORT_BYTES + 1)
    if len(data) > MAX_REPORT_BYTES:
        raise WrongCallError(
            "The report is over 10 MB. Cut it down to the part about the CPU and the crash."
        )
    reading = read_report(data.decode("utf-8-sig", errors="replace"))
    _say_what_was_read(reading)
    if (cpu := reading.model) is None:
        raise IsaproofError(REQUEST)
    if not command_line:
        names = {"schema": SCHEMA, "model": short_name(cpu), "arch": cpu.arch}
        write_json(json_file, names | {"features": sorted(cpu.features)})
        return
    guest = guest_for(cpu, reading.lacks, backend)
    _say_the_difference(cpu, guest)
    packages = Packages(with_, no_deps, python)
    status = execute(guest, command_line, packages, json_file, keep_going=keep_going)
    if json_file and json_file.is_file():  # The same name as with no command.
        result = json.loads(json_file.read_text(encoding="utf-8"))
        write_json(json_file, result | {"model": short_name(guest.model)})
    if status == 0:
        _say(f"isaproof: not reproduced: the command passed on {guest.label}.")
    raise SystemExit(status)


def _say(text: str) -> None:
    click.echo(text, err=True)


def _say_what_was_read(reading: Reading) -> None:
    if cpu := reading.model:
        _say(f"The report's CPU is {short_name(cpu)} ({cpu.arch})")
    for item in reading.evidence:
        _say(f"  {f'line {item.line}':<12}{item.what}: {item.meaning}")
    if cpu:
        if cpu.name != short_name(cpu):
            _say(f"  exactly     {cpu.name}")
        _say(f"  confidence  {reading.confidence}")


def _say_the_difference(cpu: CpuModel, guest: Guest) -> None:
    if guest.model == cpu:
        return
    _say(f"isaproof: warning: no backend here can be exactly that CPU. Running {guest.model.name}.")
    if guest.extra:
        _say(f"  It also has {', '.join(sorted(guest.extra))}: a crash on these will not show.")
    if guest.missing:
        _say(f"  It lacks {', '.join(sorted(guest.missing))}: code that uses these is not tested.")
