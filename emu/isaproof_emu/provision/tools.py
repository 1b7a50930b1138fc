"""Run an installer, and turn its failure into a message."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from isaproof_emu.cache import cache_root
from isaproof_emu.errors import IsaproofError

_LINES_SHOWN = 40
# Its input ends when we do. SIGTERM comes first because ninja gives each compiler a group of its
# own, which only ninja can then end.
_GUARD = "trap '' TERM; read -r _; kill -TERM 0; sleep 1; kill -KILL 0"


class ToolError(IsaproofError):
    def __init__(self, what: str, output: str, advice: str = "", status: int | None = None) -> None:
        self.status = status  # The tool's own, if it ran.
        if "No space left on device" in output:
            advice = (
                f"A disk is full. Make room in {cache_root()} and in the temporary folder, or "
                "name others in ISAPROOF_CACHE_DIR and TMPDIR."
            )
        lines = output.strip().splitlines()[-_LINES_SHOWN:]
        super().__init__(
            "\n".join(filter(None, [f"{what} failed:", *(f"  {line}" for line in lines), advice]))
        )


@contextlib.contextmanager
def _guarded_group() -> Iterator[int | None]:
    """A new process group, which is ended if we die or the block raises."""
    import subprocess

    if sys.platform == "win32":
        yield None
        return
    command, env = ["/bin/sh", "-c", _GUARD], {"PATH": os.defpath}
    silent = subprocess.DEVNULL
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=silent, stderr=silent, process_group=0
    ) as guard:
        yield guard.pid
        guard.kill()  # It alone: a compiler's cache may have left a server there on purpose.


def run_tool(
    command: Sequence[str | Path],
    what: str,
    advice: str = "",
    *,
    cwd: Path | str | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """The tool's output. It and all that it starts end with us, even if we are killed."""
    import subprocess

    # The stack is left last, so that a tool has been ended before it is waited for.
    with contextlib.ExitStack() as stack, _guarded_group() as group:
        try:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                process_group=group,
            )
        except OSError as error:
            raise ToolError(what, str(error), advice) from error
        output, _ = stack.enter_context(process).communicate()
    if process.returncode:
        raise ToolError(what, output, advice, process.returncode)
    return output
