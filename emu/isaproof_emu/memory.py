"""The memory of a traced process."""

import errno
import os
import struct
from typing import NamedTuple

_WORDS_AT_ONCE = 512
MAX_STRING = 1 << 17  # The kernel's own limit on one argument of execve.


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    path: str


class Memory:
    """One address space. Writes ignore page protection, as a debugger's do."""

    def __init__(self, tid: int) -> None:
        self._file = open(f"/proc/{tid}/mem", "r+b", buffering=0)  # noqa: SIM115
        self._fd = self._file.fileno()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes: fewer where the mapping ends."""
        try:
            return os.pread(self._fd, size, address)
        except (OSError, OverflowError):
            return b""

    def write(self, address: int, data: bytes | bytearray) -> None:
        written = os.pwrite(self._fd, data, address)
        if written < len(data):
            raise OSError(errno.EIO if written else errno.ESRCH, "cannot write to the guest")

    def words(self, address: int, count: int) -> tuple[int, ...]:
        data = self.read(address, 8 * count)
        return struct.unpack_from(f"<{len(data) // 8}Q", data)

    def string(self, address: int) -> bytes:
        text = b""
        while len(text) < MAX_STRING:
            piece, end, _ = self.read(address + len(text), 256).partition(b"\0")
            text += piece
            if end or not piece:
                break
        return text

    def vector(self, address: int) -> list[int]:
        """The pointers of a null-terminated array."""
        pointers: list[int] = []
        while address and (block := self.words(address + 8 * len(pointers), _WORDS_AT_ONCE)):
            if 0 in block:
                return pointers + list(block[: block.index(0)])
            pointers += block
        return pointers


def mappings(tid: int) -> list[Mapping]:
    with open(f"/proc/{tid}/maps", "rb") as file:
        rows = [line.rstrip(b"\n").split(None, 5) for line in file]
    found = []
    for span, permissions, offset, _, _, *path in rows:
        start, end = (int(edge, 16) for edge in span.split(b"-"))
        name = os.fsdecode(path[0]) if path else ""
        found.append(Mapping(start, end, permissions.decode(), int(offset, 16), name))
    return found
