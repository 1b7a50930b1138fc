"""oneDNN 3 as a peer, through its C API. ONEDNN_LIBRARY names another build than the wheel's."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Mapping
from ctypes import byref, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

ARG_SRC, ARG_DST, ARG_WEIGHTS, ARG_BIAS, ARG_SCALE, ARG_SHIFT = 1, 17, 33, 41, 51, 52
DATA_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6}
Dims = c_int64 * 12

_CPU_ENGINE = _IN_ORDER = 1
_UNIMPLEMENTED = 3


class Unavailable(Exception):
    """oneDNN is not installed, or lacks this primitive on this CPU."""


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


@functools.cache
def library() -> ctypes.CDLL:
    path = os.environ.get("ONEDNN_LIBRARY") or Path(sys.prefix, "lib", "libdnnl.so.3")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise Unavailable(f"oneDNN cannot be loaded: {error}") from error


def call(function: str, *arguments: object) -> None:
    """Call dnnl_FUNCTION and check its status."""
    status = getattr(library(), f"dnnl_{function}")(*arguments)
    if status == _UNIMPLEMENTED:
        raise Unavailable(f"oneDNN does not implement this {function} here")
    if status:
        raise RuntimeError(f"dnnl_{function} failed with status {status}")


def create(function: str, *arguments: object) -> c_void_p:
    """The handle that dnnl_FUNCTION returns through its first argument."""
    handle = c_void_p()
    call(function, byref(handle), *arguments)
    return handle


@functools.cache
def engine() -> c_void_p:
    return create("engine_create", _CPU_ENGINE, ctypes.c_size_t(0))


@functools.cache
def stream() -> c_void_p:
    return create("stream_create", engine(), _IN_ORDER)


def descriptor(array: NDArray[Any]) -> c_void_p:
    strides = Dims(*(stride // array.itemsize for stride in array.strides))
    shape, data_type = Dims(*array.shape), DATA_TYPES[array.dtype.name]
    return create("memory_desc_create_with_strides", array.ndim, shape, data_type, strides)


def memory(array: NDArray[Any]) -> c_void_p:
    """A view of the array. The handle keeps the array alive."""
    handle = create("memory_create", descriptor(array), engine(), c_void_p(array.ctypes.data))
    vars(handle)["array"] = array
    return handle


def executor(primitive_desc: c_void_p, memories: Mapping[int, c_void_p]) -> Callable[[], object]:
    """A call that runs the primitive, with as little Python around it as ctypes allows."""
    primitive = create("primitive_create", primitive_desc)
    arguments = (_Argument * len(memories))(*(_Argument(*item) for item in memories.items()))
    call("primitive_execute", primitive, stream(), len(memories), arguments)
    execute = library().dnnl_primitive_execute
    run = functools.partial(execute, primitive, stream(), len(memories), arguments)
    vars(run)["memories"] = memories
    return run
