"""Files that releases have read and written. Never edit them: a new format adds a folder."""

import json
from pathlib import Path

from isaproof.matrix.entries import load

VERSION_1 = Path(__file__).parent / "stored/version-1"


def holds(new, old):
    """Later releases may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_result_of_version_1_opens_whole(isaproof, tmp_path):
    stored, again = VERSION_1 / "result.json", tmp_path / "again.json"
    done = isaproof("matrix", "--merge", stored, "--json", again, cwd=VERSION_1)
    assert (done.returncode, "needs fma" in done.stdout) == (1, True), done.stderr
    assert holds(json.loads(again.read_text()), json.loads(stored.read_text()))


def test_a_matrix_of_version_1_opens_whole():
    plain, fast, absent = load(VERSION_1 / "matrix.yaml")
    assert (plain.name, plain.target.trace, plain.target.allow_unchecked) == (
        "sandybridge",
        False,
        True,
    )
    assert (plain.target.timeout, plain.target.env) == (120, {"GREETING": "hello"})
    assert plain.target.pytest_args == ("-p", "no:cacheprovider")
    assert (fast.shards, fast.target.expect, len(fast.expectations)) == (2, {"tier": "avx2"}, 3)
    assert (fast.target.model.name, fast.target.backend) == ("haswell,-bmi2", "native")
    assert (absent.target.with_, absent.target.python) == (("six",), "3.12")
    assert absent.target.optional
