"""A wheel, unpacked as an installer would lay it out."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from email import message_from_bytes
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from isaproof_emu.errors import IsaproofError
from isaproof_emu.features import KNOWN
from isaproof_emu.provision.interpreter import OWN_VERSION

MAX_BYTES = 16 << 30
MAX_FILES = 200_000
MAX_METADATA_BYTES = 16 << 20
# Code compresses about fourfold. A small wheel may compress as it likes.
MAX_RATIO, _ALWAYS_ALLOWED_BYTES = 100, 256 << 20
_NEWEST_MINOR = 30
_PLATFORM = re.compile(rf"(many|musl)?linux[\d_]*_({'|'.join(KNOWN)})")
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, NotImplementedError)


@dataclass(frozen=True)
class Wheel:
    prefix: Path
    site: Path
    arch: str | None  # None if it is tagged for any platform.
    pythons: tuple[str, ...]  # The versions that can import it, best first.
    not_importable: str | None  # Why no guest's Python can load it.
    requirements: tuple[Requirement, ...]

    def files(self) -> Iterator[Path]:
        return (path for path in sorted(self.prefix.rglob("*")) if path.is_file())

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.site if path.is_relative_to(self.site) else self.prefix))


def tags_of(path: Path) -> tuple[str, frozenset[Tag]]:
    """The distribution's name and the tags, from the file's name."""
    try:
        name, _, _, tags = parse_wheel_filename(path.name)
    except InvalidWheelFilename as error:
        raise IsaproofError(
            f"It is not named as a wheel is, so what it promises is unknown. {error}"
        ) from None
    return name, tags


def _architecture(tags: frozenset[Tag]) -> str | None:
    platforms = sorted({tag.platform for tag in tags})
    for platform in platforms:
        if match := _PLATFORM.fullmatch(platform):
            return match[2]
    if "any" in platforms:
        return None
    raise IsaproofError(
        f"It is for {platforms[0]}. Only Linux wheels for {' and '.join(KNOWN)} can be audited."
    )


def _pythons(tags: frozenset[Tag], required: str) -> Iterator[str]:
    """The versions that can import it: our own first, then newer ones, then older ones."""
    own = int(OWN_VERSION.rstrip("t").partition(".")[2])
    try:
        allowed = SpecifierSet(required)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    for minor in sorted(range(_NEWEST_MINOR), key=lambda minor: (minor < own, abs(minor - own))):
        for tag in sorted(tags, key=str):
            if match := re.fullmatch(r"(cp|py)3(\d*)", tag.interpreter):
                portable = tag.abi in ("abi3", "none") and minor >= int(match[2] or 0)
                if tag.abi == f"cp3{minor}t":
                    yield f"3.{minor}t"
                elif tag.abi.rstrip("m") == f"cp3{minor}" or (
                    portable and f"3.{minor}.99" in allowed
                ):
                    yield f"3.{minor}"


def _why_not_importable(tags: frozenset[Tag], pythons: tuple[str, ...]) -> str | None:
    if all(tag.platform.startswith("musl") for tag in tags):
        return "a guest's Python cannot load a wheel for musl"
    if not pythons:
        return f"no guest has a Python for {min(f'{t.interpreter}-{t.abi}' for t in tags)}"
    return None


def _refuse_if_oversized(members: list[zipfile.ZipInfo], packed: int, folder: Path) -> None:
    size = sum(member.file_size for member in members)
    if len(members) > MAX_FILES:
        raise IsaproofError(f"It holds {len(members):,} files, and the limit is {MAX_FILES:,}.")
    if size > min(MAX_BYTES, max(MAX_RATIO * packed, _ALWAYS_ALLOWED_BYTES)):
        raise IsaproofError(
            f"It would unpack to {size >> 20:,} MiB. The limit is {MAX_BYTES >> 30} GiB, and above "
            f"{_ALWAYS_ALLOWED_BYTES >> 20} MiB, {MAX_RATIO} times the archive's size."
        )
    if size > shutil.disk_usage(folder).free:
        raise IsaproofError(
            f"It unpacks to {size >> 20:,} MiB, and {folder.parent} has less room. "
            "Name another folder in TMPDIR."
        )


def _destination(name: str, prefix: Path, site: Path) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise IsaproofError(f"Its file {name[:200]!r} would be unpacked outside its folder.")
    if len(path.parts) > 2 and path.parts[0].endswith(".data"):
        schemes = {"purelib": site, "platlib": site, "scripts": prefix / "bin"}
        return schemes.get(path.parts[1], prefix).joinpath(*path.parts[2:])
    return site / path


def _metadata(archive: zipfile.ZipFile) -> tuple[str, tuple[Requirement, ...]]:
    """Requires-Python and Requires-Dist."""
    found = [n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)]
    if not found:
        raise IsaproofError("It is no wheel: it has no .dist-info/METADATA.")
    with archive.open(found[0]) as file:
        headers = message_from_bytes(file.read(MAX_METADATA_BYTES))
    try:
        lines = (" ".join(str(line).split()) for line in headers.get_all("Requires-Dist", []))
        return str(headers.get("Requires-Python", "")), tuple(map(Requirement, lines))
    except InvalidRequirement as error:
        raise IsaproofError(f"A Requires-Dist of its METADATA is invalid: {error}") from None


def unpack(path: Path, folder: Path) -> Wheel:
    """Nothing is written until every name and size has been accepted."""
    _, tags = tags_of(path)
    arch = _architecture(tags)
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _refuse_if_oversized(members, path.stat().st_size, folder)
            required, requirements = _metadata(archive)
            pythons = tuple(_pythons(tags, required))
            prefix = folder / "wheel"
            site = prefix / f"lib/python{(*pythons, OWN_VERSION)[0]}/site-packages"
            targets = [_destination(member.filename, prefix, site) for member in members]
            site.mkdir(parents=True)
            for member, target in zip(members, targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("wb") as file:
                    shutil.copyfileobj(source, file, 1 << 20)
                if member.external_attr >> 16 & 0o111:
                    target.chmod(0o755)
    except _DAMAGED as error:
        raise IsaproofError(f"It is damaged: {error}. Build or download it again.") from None
    except OSError as error:
        raise IsaproofError(f"It could not be unpacked: {error}.") from None
    return Wheel(prefix, site, arch, pythons, _why_not_importable(tags, pythons), requirements)
