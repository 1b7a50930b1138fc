"""Conversion to and from the panel layout of src/quant/kernels.h."""

from collections.abc import Callable, Iterator

import numpy as np

from isaproof_kernels._formats import Format
from isaproof_kernels._types import Array

COLS = 16
UNIT_ROWS = 8
_LINE = 64
_CHUNK_ELEMENTS = 1 << 16


def column_chunks(k: int, n: int) -> Iterator[slice]:
    """Runs of whole panels, small enough that their temporary copies do not count."""
    width = max(1, _CHUNK_ELEMENTS // (k * COLS)) * COLS
    return (slice(start, min(start + width, n)) for start in range(0, n, width))


def _panel_bytes(format: Format, k: int) -> int:
    return -(-k // UNIT_ROWS) * UNIT_ROWS * COLS * format.bits // 8


def pack_codes(format: Format, k: int, n: int, codes_of: Callable[[slice], Array]) -> Array:
    """Return a row of bytes for each panel. `codes_of(columns)` gives uint8, [k, columns]."""
    used = _panel_bytes(format, k)
    # Panels that are read side by side must not compete for one set of the cache.
    stride = used if used % 4096 else used + _LINE
    size = -(-n // COLS) * stride
    memory = np.zeros(size + _LINE, np.uint8)
    panels = memory[-memory.ctypes.data % _LINE :][:size].reshape(-1, stride)
    for columns in column_chunks(k, n):
        width = columns.stop - columns.start
        count = -(-width // COLS)
        padded = np.zeros((count * COLS, k + -k % UNIT_ROWS), np.uint8)
        padded[:width, :k] = codes_of(columns).T
        words: Array = padded.view(np.uint32)  # four rows of a column
        words ^= format.flip * 0x01010101
        if format.bits == 4:
            words = words[:, 0::2] & 0x0F0F0F0F | (words[:, 1::2] & 0x0F0F0F0F) << 4
        lines = words.reshape(count, COLS, -1).transpose(0, 2, 1).reshape(count, -1)
        panels[columns.start // COLS :][:count, :used] = np.ascontiguousarray(lines).view(np.uint8)
    return panels


def unpack_codes(format: Format, k: int, n: int, panels: Array) -> Array:
    """Return uint8 codes, [k, n]."""
    lines = panels[:, : _panel_bytes(format, k)].reshape(len(panels), -1, 1, COLS, 4)
    if format.bits == 4:
        lines = np.concatenate([lines & 15, lines >> 4], axis=2)
    codes = lines.transpose(1, 2, 4, 0, 3).reshape(-1, len(panels) * COLS)
    return codes[:k, :n] ^ np.uint8(format.flip)


def pack_groups(values: Array) -> Array:
    """Return one row for each panel, of scales or zero points given as [groups, n]."""
    groups, n = values.shape
    padded = np.zeros((groups, n + -n % COLS), values.dtype)
    padded[:, :n] = values
    return np.ascontiguousarray(padded.reshape(groups, -1, COLS).transpose(1, 0, 2)).reshape(
        -1, groups * COLS
    )


def unpack_groups(panels: Array, n: int) -> Array:
    """Return a copy as [groups, n]."""
    by_group = panels.reshape(len(panels), -1, COLS).transpose(1, 0, 2)
    return by_group.reshape(-1, len(panels) * COLS)[:, :n].copy()
