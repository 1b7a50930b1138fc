"""Compilers for a guest's architecture."""

import os
import shutil
from pathlib import Path

from isaproof_emu.cache import cached
from isaproof_emu.errors import IsaproofError
from isaproof_emu.host import host_arch
from isaproof_emu.provision import conda

# What is built against an old glibc runs on every newer one.
_OLDEST_GLIBC = "2.28"
_CMAKE = """\
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR {arch})
set(CMAKE_C_COMPILER "${{CMAKE_CURRENT_LIST_DIR}}/bin/{arch}-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${{CMAKE_CURRENT_LIST_DIR}}/bin/{arch}-conda-linux-gnu-g++")
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
# Under isaproof a guest's program starts like any other.
set(CMAKE_CROSSCOMPILING_EMULATOR /usr/bin/env CACHE STRING "")
"""


def cross_toolchain(arch: str) -> Path:
    subdir = conda.SUBDIRS[arch]

    def build(folder: Path) -> None:
        conda.install(
            folder, [f"gxx_impl_{subdir}", f"sysroot_{subdir}={_OLDEST_GLIBC}"], host_arch()
        )
        # It would link the host's libraries in by an unquoted path, which a space splits.
        for specs in folder.glob("lib/gcc/*/*/specs"):
            rpath = os.fsencode(f"%{{!static:-rpath {folder}/lib}}")
            specs.write_bytes(specs.read_bytes().replace(rpath, b""))
        (folder / "toolchain.cmake").write_text(_CMAKE.format(arch=arch))

    doing = f"fetching the cross compiler for {arch}"
    return cached("compiler", f"{host_arch()}-{arch}", build, doing)


def _cross_tool(toolchain: Path, arch: str, name: str) -> str:
    return str(toolchain / f"bin/{arch}-conda-linux-gnu-{name}")


def compiler(arch: str, *, cxx: bool = False) -> str:
    if arch != host_arch():
        return _cross_tool(cross_toolchain(arch), arch, "g++" if cxx else "gcc")
    name = os.environ.get("CXX", "c++") if cxx else os.environ.get("CC", "cc")
    if found := shutil.which(name):
        return found
    raise IsaproofError(f"There is no compiler named {name}. Run: sudo apt-get install g++")


def cross_variables(arch: str) -> dict[str, str]:
    """What makes setuptools, CMake and make compile for another architecture."""
    import shlex

    tools = {"CC": "gcc", "CXX": "g++", "AR": "ar", "RANLIB": "ranlib", "STRIP": "strip"}
    folder = cross_toolchain(arch)
    variables = {name: shlex.quote(_cross_tool(folder, arch, tool)) for name, tool in tools.items()}
    return variables | {
        "LDSHARED": f"{variables['CC']} -shared",
        "LDCXXSHARED": f"{variables['CXX']} -shared",
        "PKG_CONFIG_LIBDIR": str(folder / "none"),  # The host's libraries do not fit.
        "CMAKE_TOOLCHAIN_FILE": str(folder / "toolchain.cmake"),
    }
