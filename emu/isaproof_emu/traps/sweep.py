"""Decode x86 bytes in a straight line, and vet a function that is read that way.

This is nearly all of a scan's time. Each call into the decoder costs about 50 ns, so an instruction
is asked only for its code and its length, and every other pass over it stays in C.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, compress

from iced_x86 import Decoder

from isaproof_emu.traps.opcodes import INDIRECT, JUNK, Kinds
from isaproof_emu.traps.references import near_displacements

_AFTER_STOP = re.compile(rb"[Ss](?=([fs]*)[^fs])")
_ONLY = [bytes(kind) + b"\1" + bytes(255 - kind) for kind in range(256)]


class Sweep:
    def __init__(self, data: bytes, start: int, table: Kinds) -> None:
        self.table = table
        self.instructions = instructions = list(Decoder(64, data, ip=start))
        self.kinds = table.of(instructions)
        # One more than there are instructions: the last is the end.
        self.addresses = list(accumulate(map(len, instructions), initial=start))


class Body(Sweep):
    """A function with unwind data. It is taken as it decodes, unless it may hold data."""

    def __init__(self, data: bytes, start: int, table: Kinds, has_handlers: bool) -> None:
        super().__init__(data, start, table)
        kinds, end = self.kinds, start + len(data)
        flows = kinds.translate(table.flows)
        branches = compress(self.instructions, kinds.translate(table.has_target))
        targets = {item.near_branch_target for item in branches}
        self.jumps_indirectly = INDIRECT in flows
        self.astray = astray = targets.difference(self.addresses)
        if end in targets:  # The last address is no instruction's.
            astray.add(end)
        self.sites: dict[str, list[int]] = {}  # Sorted addresses by class.
        self.regular = JUNK not in flows and not [at for at in astray if start < at < end]
        if self.regular and kinds.translate(None, table.plain):
            # Jump tables and exception handlers lead to code that no branch names.
            entered_unseen = has_handlers or self.jumps_indirectly
            self.regular = not self._refers_inside(data) and (
                entered_unseen or not self._has_orphans(targets)
            )
            self.sites = self._sites() if self.regular else {}

    def _sites(self) -> dict[str, list[int]]:
        kinds, names = self.kinds, self.table.names
        found: dict[str, list[int]] = {}
        left = kinds.translate(None, self.table.plain)
        while left:
            name = names[kind := left[0]]
            addresses = list(compress(self.addresses, kinds.translate(_ONLY[kind])))
            found[name] = sorted(found[name] + addresses) if name in found else addresses
            left = left.translate(None, left[:1])
        return found

    def _refers_inside(self, data: bytes) -> bool:
        start, end = self.addresses[0], self.addresses[-1]
        for at in near_displacements(data):
            item = self.instructions[bisect_right(self.addresses, start + at) - 1]
            if item.is_ip_rel_memory_operand and start < item.ip_rel_memory_address < end:
                return True
        return False

    def _has_orphans(self, targets: set[int]) -> bool:
        """Whether anything but padding follows a jump or a return, and is no branch's target."""
        stops = _AFTER_STOP.finditer(self.kinds.translate(self.table.roles))
        return any(targets.isdisjoint(self.addresses[at.end() : at.end(1) + 1]) for at in stops)

    def sites_in(self, wanted: range) -> Iterator[tuple[str, list[int]]]:
        for name, found in self.sites.items():
            if part := found[bisect_left(found, wanted.start) : bisect_left(found, wanted.stop)]:
                yield name, part
