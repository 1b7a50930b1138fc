"""oneDNN's matmul, with the weights reordered beforehand into the layout that it prefers."""

import ctypes
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any

import onednn
from numpy.typing import NDArray

_FORMAT_ANY = 1
_QUERY_WEIGHTS = 131
_ALLOCATE = c_void_p(-1)


def matmul(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> Callable[[], object]:
    """A call that computes out = a @ b."""
    engine = onednn.engine()
    shape, data_type = onednn.Dims(*b.shape), onednn.DATA_TYPES[b.dtype.name]
    any_layout = onednn.create("memory_desc_create_with_tag", 2, shape, data_type, _FORMAT_ANY)
    operands = (onednn.descriptor(a), any_layout, None, onednn.descriptor(out))
    product = onednn.create("matmul_primitive_desc_create", engine, *operands, None)

    query = onednn.library().dnnl_primitive_desc_query_md
    query.restype = ctypes.c_void_p
    layout = c_void_p(query(product, _QUERY_WEIGHTS, 0))
    weights = onednn.create("memory_create", layout, engine, _ALLOCATE)
    reorder = onednn.create(
        "reorder_primitive_desc_create", onednn.descriptor(b), engine, layout, engine, None
    )
    onednn.executor(reorder, {onednn.ARG_SRC: onednn.memory(b), onednn.ARG_DST: weights})()

    memories = {onednn.ARG_SRC: onednn.memory(a), onednn.ARG_DST: onednn.memory(out)}
    return onednn.executor(product, memories | {onednn.ARG_WEIGHTS: weights})
