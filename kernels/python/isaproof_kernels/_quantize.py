"""Round-to-nearest compression of float weights."""

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from isaproof_kernels import _core, _fields, _formats, _panels
from isaproof_kernels._compressed import Compressed, for_each_row
from isaproof_kernels._formats import E8M0, Format
from isaproof_kernels._types import Array, Tensor

_FLOATS = (np.float64, np.float32, np.float16, ml_dtypes.bfloat16)


def quantize(
    w: Tensor,
    format: DTypeLike,
    *,
    group_size: int | None = None,
    scale_dtype: str = "f32",
    zero_point_dtype: str | None = None,
    zero_point_group_size: int | None = None,
    reduce_range: bool = False,
) -> Compressed:
    """Compress float weights, [K, N], to the nearest value of a format.

    Each scale is the smallest that clips no weight of its group, and zero stays exactly zero unless
    the zero points are f32.

    Args:
        format: u8, s8, u4, s4, nf4 or f4_e2m1.
        group_size: how many rows share a scale. The default is one scale for each column.
        scale_dtype: "f32", or "e8m0" for powers of two.
        zero_point_dtype: "u8" or "f32" to fit each group's range with a zero point. Without, u8
            and u4 are centred on 128 and 8.
        zero_point_group_size: how many rows share a zero point, if not `group_size`.
        reduce_range: for s8, give up about one bit, so that four products fit in 16 bits. With
            `a_group_size`, that is faster on x86 without VNNI.
    """
    weights = _core.as_numpy(w, "w")
    if weights.dtype not in _FLOATS:
        raise TypeError(f"w has dtype {weights.dtype}; convert it to float32")
    if weights.ndim != 2 or weights.size == 0:
        raise ValueError(f"w must have shape [K, N] and not be empty, not {weights.shape}")
    k, n = weights.shape
    form = _formats.checked("format", format)
    powers_of_two = _fields.choice("scale_dtype", scale_dtype, ("f32", "e8m0")) == "e8m0"
    scale_rows = k if group_size is None else _fields.integer("group_size", group_size)
    zero_rows = scale_rows
    if zero_point_dtype is not None:
        zero_point_dtype = _fields.choice("zero_point_dtype", zero_point_dtype, ("f32", "u8"))
    if zero_point_group_size is not None:
        if zero_point_dtype is None:
            raise ValueError('zero_point_group_size needs zero_point_dtype="u8" or "f32"')
        zero_rows = _fields.integer("zero_point_group_size", zero_point_group_size)
    if _fields.flag("reduce_range", reduce_range):
        if form.name != "s8" or zero_point_dtype is not None:
            raise ValueError('reduce_range needs the format "s8", and no zero_point_dtype')
        if scale_rows < k and scale_rows % _panels.UNIT_ROWS:
            raise ValueError(f"reduce_range needs a multiple of 8 as group_size, not {scale_rows}")

    centre = len(form.values) // 2 if form.name[0] == "u" else 0
    codes = np.empty((k, n), np.uint8, order="F")
    scales = np.empty((-(-k // scale_rows), n), E8M0 if powers_of_two else np.float32)
    zero_type = np.float32 if zero_point_dtype == "f32" else np.uint8
    zero_points = np.full((-(-k // zero_rows), n), centre, zero_type)
    # Between two neighbouring starts, every weight has the same scale and zero point.
    starts = np.union1d(np.arange(0, k, scale_rows), np.arange(0, k, zero_rows))
    for columns in _panels.column_chunks(k, n):
        with np.errstate(over="ignore"):
            chunk = weights[:, columns].astype(np.float32)
        low, high = _ranges(chunk, starts)
        if zero_point_dtype is not None:
            zero_points[:, columns] = _zero_points(
                form, low, high, starts % zero_rows == 0, zero_point_dtype == "u8"
            )
        zeros = zero_points[starts // zero_rows, columns]
        needed = _scales(form, low, high, zeros, starts % scale_rows == 0)
        if reduce_range:
            needed = np.maximum(needed, _scales_for_sums(chunk, starts))
        scales[:, columns] = _powers_of_two(needed) if powers_of_two else needed
        divisors = scales[:, columns].astype(np.float32)
        chunk /= for_each_row(np.where(divisors == 0, 1, divisors), scale_rows, k)
        chunk += for_each_row(zero_points[:, columns], zero_rows, k)
        codes[:, columns] = _nearest_codes(form, chunk)
    return Compressed(
        codes.view(form.dtype),
        form.name,
        scales=scales,
        zero_points=zero_points if zero_point_dtype else centre or None,
        group_size=scale_rows,
        zero_point_group_size=zero_rows,
    )


def _ranges(chunk: Array, starts: Array) -> tuple[Array, Array]:
    """Return the lowest and highest weight from each start, widened to take in zero."""
    low, high = np.minimum.reduceat(chunk, starts), np.maximum.reduceat(chunk, starts)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ValueError("w holds a NaN, an infinity or a value beyond float32")
    return np.minimum(low, 0, dtype=np.float64), np.maximum(high, 0, dtype=np.float64)


def _zero_points(form: Format, low: Array, high: Array, opens_group: Array, whole: bool) -> Array:
    """Return where zero falls when each group's range is laid over the format's."""
    firsts = np.flatnonzero(opens_group)
    low, high = np.minimum.reduceat(low, firsts), np.maximum.reduceat(high, firsts)
    least, most = form.values.min(), form.values.max()
    share = np.divide(-low, high - low, out=np.full_like(low, 0.5), where=high > low)
    # Each sign that occurs needs some room on its side.
    room = 1 if whole else 2**-10
    fitted = np.clip(
        least + (most - least) * share, least + room * (low < 0), most - room * (high > 0)
    )
    zero_points: Array = np.maximum(np.rint(fitted), 0) if whole else fitted
    return zero_points


def _scales(form: Format, low: Array, high: Array, zeros: Array, opens_group: Array) -> Array:
    """Return the smallest scale at which each group fits on both sides of its zero points."""
    above = np.divide(high, form.values.max() - zeros, out=np.zeros_like(high), where=high > 0)
    below = np.divide(low, form.values.min() - zeros, out=np.zeros_like(low), where=low < 0)
    needed = np.maximum.reduceat(np.maximum(above, below), np.flatnonzero(opens_group))
    scales: Array = np.minimum(needed, np.finfo(np.float32).max)
    return scales


def _scales_for_sums(chunk: Array, starts: Array) -> Array:
    """Return scales at which the codes pass Compressed::measure_range in src/quant."""
    padded = np.pad(chunk.astype(np.float64), [(0, -len(chunk) % _panels.UNIT_ROWS), (0, 0)])
    units = padded.reshape(-1, 2, 2, 2, chunk.shape[1])
    one_sign = (abs(units).sum((1, 3)) + abs(units.sum((1, 3)))).max(1) / 2
    # Codes of one sign may add up to 128, and rounding four of them adds at most 2.
    scales: Array = np.maximum.reduceat(one_sign, starts // _panels.UNIT_ROWS) / 126
    return scales


def _powers_of_two(needed: Array) -> Array:
    exponents = np.ceil(np.log2(np.clip(needed, 2.0**-127, 2.0**127)))
    powers: Array = (exponents + 127).astype(np.uint8).view(E8M0)
    return powers


def _nearest_codes(form: Format, values: Array) -> Array:
    if form.is_integer:
        rounded = np.clip(np.rint(values), form.values.min(), form.values.max())
        codes: Array = rounded.astype(np.int16).astype(np.uint8) & (len(form.values) - 1)
    else:
        ascending, by_rank = np.unique(form.values, return_index=True)
        ranks = np.searchsorted((ascending[1:] + ascending[:-1]) / 2, values)
        codes = by_rank.astype(np.uint8)[ranks]
    return codes
