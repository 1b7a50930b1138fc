"""The CPU that this process runs on, as a model."""

import functools
import os
import platform
import struct
import sys
from collections.abc import Mapping, Sequence

from isaproof_emu import features
from isaproof_emu.errors import CannotServeError
from isaproof_emu.features import ARM, CPUID_BITS, EAX, EBX, ECX, EDX, HWCAP_BITS, X86
from isaproof_emu.models import HOST, CpuModel


def host_arch() -> str:
    machine = platform.machine().lower()
    return {"amd64": X86, "arm64": ARM}.get(machine, machine)


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def model_from_words(words: Mapping[str, Sequence[int]]) -> CpuModel:
    """The model that `probe.read_cpu` saw. What the OS has switched off is left out."""
    if "hwcap" in words:
        hwcap = words["hwcap"][0] | words["hwcap"][1] << 64
        found = frozenset(name for name, bit in HWCAP_BITS.items() if hwcap >> bit & 1)
        return CpuModel(HOST, ARM, found, sve_bits=words["sve_bits"][0])
    shown = {
        name
        for name, at in CPUID_BITS.items()
        if words[f"{at.leaf:x}.{at.subleaf}"][at.register] >> at.bit & 1
    }
    for name in ("xsave", "avx", "avx512f", "pku", "amx_tile"):
        if features.xcr0(frozenset({name})) & ~words["xcr0"][0]:
            shown.discard(name)
    signature, leaf0 = words["1.0"][EAX], words["0.0"]
    return CpuModel(
        name=HOST,
        arch=X86,
        advertised=frozenset(shown),
        vendor=struct.pack("<3I", leaf0[EBX], leaf0[EDX], leaf0[ECX]).decode("latin-1"),
        family=(signature >> 8 & 0xF) + (signature >> 20 & 0xFF),
        model=(signature >> 4 & 0xF) | (signature >> 12 & 0xF0),
        stepping=signature & 0xF,
        brand="host processor",
    )


@functools.cache
def host_model() -> CpuModel:
    if sys.platform != "linux" or host_arch() not in (X86, ARM):
        raise CannotServeError(
            "The host's own CPU can be read on x86-64 and Arm Linux only. "
            "Name a model, as in --cpu-model=haswell."
        )
    from isaproof_emu.probe import read_cpu

    return model_from_words(read_cpu())
