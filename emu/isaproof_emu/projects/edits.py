"""Notice source code that is edited while a long run reads it."""

import contextlib
from pathlib import Path

from isaproof_emu.errors import IsaproofError
from isaproof_emu.projects.sources import files_in, fingerprint, is_compiled_from


class Snapshot:
    """New files do not count, since builds and tests write some."""

    def __init__(self, folder: Path) -> None:
        self._marks: dict[Path, str] = {}
        # A folder that is too large or cannot be read is watched in part. Its tests may still run.
        with contextlib.suppress(IsaproofError, OSError):
            for file in files_in(folder):
                if is_compiled_from(file) or file.suffix in (".py", ".go"):
                    self._marks[file] = fingerprint(file)

    def edited(self) -> list[Path]:
        return sorted(file for file, mark in self._marks.items() if fingerprint(file) != mark)
