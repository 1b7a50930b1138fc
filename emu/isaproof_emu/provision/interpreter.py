"""A guest's Python, and the libraries that a foreign architecture's programs load."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from isaproof_emu.arch import part
from isaproof_emu.cache import cached, digest, is_cached
from isaproof_emu.errors import WrongCallError
from isaproof_emu.host import host_arch
from isaproof_emu.provision import conda

_THREADING = "t" if "t" in getattr(sys, "abiflags", "") else ""
OWN_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}{_THREADING}"
_VERSIONS_TRIED = 3
_COMMAND_WORDS = re.compile(r"FLAGS|SHARED$|^(CC|CXX|LINKCC|OPT)$")


@dataclass(frozen=True)
class Interpreter:
    arch: str
    version: str  # 3.13, or 3.13t if it is free-threaded.
    executable: Path
    own_libc: bool = False  # It is not foreign, and yet loads the libraries of `sysroot`.

    @property
    def number(self) -> str:
        return self.version.rstrip("t")

    @property
    def prefix(self) -> Path:
        return self.executable.parents[1]

    @property
    def is_ours(self) -> bool:
        """Whether it is the one that runs isaproof."""
        return str(self.executable) == os.path.realpath(sys.executable)

    @property
    def glibc(self) -> str | None:
        """The version of the C library that it loads, unless that is the host's."""
        return glibc(self.arch) if self.is_foreign or self.own_libc else None

    @property
    def is_foreign(self) -> bool:
        return self.arch != host_arch()


def glibc(arch: str) -> str:
    """The version of the C library in `sysroot`."""
    return str(part(arch, "distribution").GLIBC)


def sysroot(arch: str, version: str | None = None) -> Path:
    """A folder with libraries alone, because qemu redirects every path that exists under it."""
    libc = version or glibc(arch)

    def build(folder: Path) -> None:
        parts = folder / "parts"
        specs = [f"sysroot_{conda.SUBDIRS[arch]}={libc}", "libstdcxx", "libgomp", "libzlib"]
        conda.install(parts, specs, arch, libc)
        system = parts / f"{arch}-conda-linux-gnu/sysroot"
        libraries = folder / "root/lib64"
        libraries.mkdir(parents=True)
        for source in (parts / "lib", system / "lib64", system / "lib"):
            for library in source.glob("*.so.*"):
                if not (libraries / library.name).exists():
                    (libraries / library.name).symlink_to(library.resolve())
        (folder / "root/lib").mkdir()
        for loader in libraries.glob("ld-linux*"):
            (folder / "root/lib" / loader.name).symlink_to(loader)

    doing = f"fetching the C library for {arch}"
    return cached("sysroot", f"{arch}-{libc}", build, doing) / "root"


def default_version(arch: str) -> str:
    """Ours, or the newest before it if conda-forge, or a mirror of it, lacks ours for `arch`."""
    if arch == host_arch() or is_cached("python", f"{arch}-{OWN_VERSION}"):
        return OWN_VERSION

    def choose(folder: Path) -> None:
        own = int(OWN_VERSION.rstrip("t").partition(".")[2])
        refusals = []
        for minor in range(own, own - _VERSIONS_TRIED, -1):
            try:
                (folder / "version").write_text(fetched(arch, f"3.{minor}{_THREADING}").version)
                return
            except conda.AbsentError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    return (cached("python", f"{arch}-for-{OWN_VERSION}", choose, "") / "version").read_text()


def checked_version(version: str) -> str:
    version = version.strip().lower()
    if not re.fullmatch(r"3\.\d{1,2}t?", version):
        raise WrongCallError(
            f"{version[:20]!r} is no Python version. Write it as in {OWN_VERSION}, or as in 3.13t "
            "for a free-threaded one."
        )
    return version


def interpreter(arch: str, version: str | None = None) -> Interpreter:
    """Our own Python where that fits, and otherwise conda-forge's."""
    version = checked_version(version) if version else default_version(arch)
    if arch == host_arch() and version == OWN_VERSION:
        return Interpreter(arch, version, Path(os.path.realpath(sys.executable)))
    return fetched(arch, version)


def with_headers(python: Interpreter) -> Interpreter:
    """A Python that extensions can be built with. Debian's lacks Python.h until asked for it."""
    import sysconfig

    if python.is_ours and not Path(sysconfig.get_path("include"), "Python.h").exists():
        return fetched(python.arch, python.version)
    return python


def _quote_prefix(prefix: Path, version: str) -> None:
    """conda writes the prefix into the compiler flags as it is, where a space splits it."""
    import runpy
    import shlex

    for path in prefix.glob(f"lib/python{version}/_sysconfigdata_*.py"):
        settings = runpy.run_path(str(path))["build_time_vars"]
        for name in filter(_COMMAND_WORDS.search, settings):
            if isinstance(settings[name], str):
                settings[name] = settings[name].replace(str(prefix), shlex.quote(str(prefix)))
        path.write_text(f"build_time_vars = {settings!a}\n", encoding="ascii")


def _install(prefix: Path, arch: str, specs: Sequence[str], libc: str, absent: str) -> None:
    conda.install(prefix, specs, arch, libc, if_absent=absent)
    _quote_prefix(prefix, _version_in(prefix))
    # pkg-config garbles an accent in a path. Without these, Meson asks Python itself.
    for file in prefix.glob("lib/pkgconfig/python*.pc"):
        file.unlink()


def _version_in(prefix: Path) -> str:
    """conda also makes links to the library folder, under other names."""
    folders = (landmark.parent for landmark in prefix.glob("lib/python3.*/os.py"))
    return next(f.name for f in folders if not f.is_symlink()).removeprefix("python")


def _python_specs(version: str) -> list[str]:
    return [f"python {version.rstrip('t')}.*", f"python_abi * *_cp{version.replace('.', '')}"]


def fetched(arch: str, version: str) -> Interpreter:
    """conda-forge's Python, which runs with the host's C library and with ours."""

    def build(folder: Path) -> None:
        absent = (
            f"conda-forge has no Python {version} for {arch}. Name another version with --python "
            "or --cpu-python, or as `python:` in matrix.yaml."
        )
        libc = [glibc(arch), *([conda.host_glibc()] if arch == host_arch() else [])]
        oldest = min(libc, key=lambda text: tuple(map(int, text.split("."))))
        _install(folder, arch, _python_specs(version), oldest, absent)

    folder = cached("python", f"{arch}-{version}", build, f"fetching Python {version} for {arch}")
    return Interpreter(arch, version, folder / f"bin/python{version}")


def with_conda_packages(
    arch: str, version: str | None, specs: Sequence[str], *, own_libc: bool = False
) -> Interpreter:
    """A Python installed together with these packages. With no version named, any that fits."""

    def build(folder: Path) -> None:
        libc = glibc(arch) if own_libc or arch != host_arch() else conda.host_glibc()
        absent = (
            f"conda-forge has no {', '.join(specs)} for {arch}"
            f"{f' and Python {version}' if version else ''}. Write each as in conda:numpy=1.26.4."
        )
        try:
            _install(folder, arch, [*_python_specs(version or OWN_VERSION), *specs], libc, absent)
        except conda.AbsentError:
            if version:
                raise
            _install(folder, arch, ["python 3.*", "python_abi * *_cp3*", *specs], libc, absent)

    key = digest(arch, version or (OWN_VERSION,), sorted(specs), own_libc)
    folder = cached("conda", key, build, f"installing {', '.join(specs)} for {arch}")
    found = _version_in(folder)
    return Interpreter(arch, found, folder / f"bin/python{found}")
