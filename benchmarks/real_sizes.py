"""The targets for rooms that are made from a repository of a real size."""

import json
import random
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from harness import Project
from timing import HARNESS, PLAN, Line, medians, run, timed

CALLS = 10


def repository(files: int, size: int, commits: int) -> tuple[Path, list[str]]:
    """Twenty files to a folder. Each commit after the first rewrites three."""
    folder, chance = Path(tempfile.mkdtemp(dir=".")).resolve(), random.Random(0)
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    with subprocess.Popen(
        ["git", "fast-import", "--quiet"], cwd=folder, stdin=subprocess.PIPE
    ) as git:
        assert git.stdin is not None
        for commit in range(commits):
            git.stdin.write(b"commit refs/heads/main\ncommitter a <a@b> 0 +0000\ndata 0\n")
            for number in chance.sample(range(files), 3) if commit else range(files):
                path = f"src/package_{number // 20}/module_{number}.py"
                text = chance.randbytes(size // 2).hex()
                git.stdin.write(f"M 644 inline {path}\ndata {len(text)}\n{text}\n".encode())
    listed = subprocess.check_output(
        ["git", "rev-list", "--reverse", "main"], cwd=folder, text=True
    )
    return folder, listed.split()


def study(source: Path, commits: Sequence[str], isolation: str = "process", **changes: Any) -> Path:
    """An approved plan whose agent adds one file, and whose grader looks for it."""
    root = Path(tempfile.mkdtemp(dir="."))
    Project(root).init()
    corpus = [
        {
            "id": commit[:12],
            "question": "Add a file.",
            "repo": {"path": str(source), "commit": commit},
            "expected": {"grader": {"command": ["test", "-f", "added"]}},
        }
        for commit in commits
    ]
    (root / "corpus/c.json").write_text(json.dumps(corpus))
    limits = {"calls": 10**6, "seconds": 10**5, "seconds_per_call": 600}
    runtime = {"adapter": "command", "executable": "touch", "args": ["added"]}
    plan = {
        "run_id": "r",
        "kind": "study",
        "corpus": "../corpus/c.json",
        "runtime": runtime | {"isolation": isolation},
        "limits": limits | {"tokens": "unmetered", "usd": "unpriced"},
    }
    (root / PLAN).write_text(tomlkit.dumps(plan | changes))
    return root


def approved(root: Path) -> Path:
    Project(root).freeze(PLAN)
    Project(root).approve(PLAN)
    return root


def lines_of(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def repository_calls() -> Iterator[Line]:
    source, commits = repository(4_000, 5_000, CALLS + 2)
    subprocess.run(
        f"mkdir tree && git -C {source} archive main | tar -xC tree", shell=True, check=True
    )
    rows = []

    def copying() -> float:
        return timed("sh", "-c", "cp -a tree copy && rm -rf copy; " * CALLS)[0] / CALLS

    def calling(root: Path) -> float:
        """From the start of the second call to the start of the last."""
        run(approved(root))
        rows.extend((root / "runs/r/rows.jsonl").read_bytes().splitlines())
        _, first, *_, last = lines_of(root / "runs/r/calls.jsonl")
        shutil.rmtree(root)
        return float(last["elapsed"] - first["elapsed"]) / CALLS

    for isolation in ("process", "bubblewrap"):
        again, new, copy = medians(
            lambda kind=isolation: calling(study(source, commits[:1], kind, repeats=CALLS + 2)),
            lambda kind=isolation: calling(study(source, commits, kind)),
            copying,
            rounds=3,
        )
        for which, ours in (("on the same commit", again), ("on a new commit", new)):
            measured = f"{ours:.2f} s; cp and rm {copy:.2f} s; {ours / copy:.2f}x"
            work = f"a graded call, {isolation}, {which}"
            yield Line(work, measured, "at most 1.5x", ours <= 1.5 * copy)
    assert all(json.loads(row)["verdict"] == "correct" for row in rows)
    largest = max(map(len, rows)) / 1000
    yield Line("its row", f"{largest:.1f} KB", "under 10 KB", largest < 10)


def many_commits() -> Iterator[Line]:
    files, size, cases = 4_000, 5_000, 300
    root = approved(study(*repository(files, size, cases), concurrency=2))
    run(root)
    lock = (root / "runs/r/lock.json").stat().st_size / 1e6
    yield Line("300 commits, the lock", f"{lock:.2f} MB", "under 2 MB", lock < 2)
    stored = sum(blob.stat().st_size for blob in (root / "runs/r/blobs").iterdir()) / 1e6
    checkout, changes = files * size / 1e6, 3 * (cases - 1) * size / 1e6
    measured = f"{stored:.1f} MB; checkout {checkout:.1f} MB; changes {changes:.1f} MB"
    target = "under 2 checkouts and the changes"
    yield Line("300 commits, all blobs", measured, target, stored < 2 * checkout + changes)


def large_room() -> Iterator[Line]:
    """100,000 files and 2 GB: all of them in the commit, or most of them left by a set-up."""
    installs = (
        "for n in $(seq 96); do mkdir -p deps/$n; "
        "head -c 20000000 /dev/urandom | split -a 3 -b 20000 - deps/$n/file_; done"
    )
    shapes = {
        "committed": (100_000, {}),
        "mostly dependencies": (4_000, {"environments": {"default": {"setup": [installs]}}}),
    }
    for name, (files, changes) in shapes.items():
        source, commits = repository(files, 20_000, 1)
        root = study(source, commits, "bubblewrap", **changes)
        steps = (("run", PLAN, "--approve", "--yes"), ("verify", "runs/r", "--regrade"))
        taken = [timed(HARNESS, "-C", root, *step) for step in steps]
        assert lines_of(root / "runs/r/rows.jsonl")[0]["verdict"] == "correct"
        peak = max(megabytes for _, megabytes in taken)
        measured = f"{peak:.0f} MB; freeze and run {taken[0][0]:.0f} s; regrade {taken[1][0]:.0f} s"
        yield Line(f"100,000 files and 2 GB, {name}", measured, "under 300 MB", peak < 300)
        for folder in (source, root):
            shutil.rmtree(folder)
