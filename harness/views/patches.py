"""All that a call changed in its room, source first. Whatever is left out is named or counted."""

import re
from collections.abc import Iterator

from attrs import evolve, frozen

from harness.analysis.verified import StoredRun
from harness.base import ceilings
from harness.base.globs import Globs
from harness.base.words import counted_noun, some
from harness.records.lock import Entry, Tree
from harness.records.rows import HowChanged, Row
from harness.rules.run_files import UnavailableError
from harness.rules.trees import only, overlaid
from harness.sandbox.inside import MOST_LEFT_OUT
from harness.views.diffs import hunks

_GENERATED_FOLDERS = frozenset(
    {"__pycache__", "node_modules", "site-packages", ".venv", "venv", ".tox", ".hypothesis"}
)
_GENERATED_ENDINGS = (".pyc", ".pyo", ".o", ".so", ".class", "_cache", ".egg-info", ".dist-info")
_GENERATED_FILES = 20
_DIFF_CHARACTERS = 1_000_000


@frozen(kw_only=True)
class FileChange:
    """`note` says why `diff` is missing or is not whole."""

    path: str
    state: HowChanged
    diff: str = ""
    note: str | None = None
    # A cache, a compiled file or an installed package.
    generated: bool = False


@frozen(kw_only=True)
class Patch:
    """`notes` say what it does not cover."""

    files: tuple[FileChange, ...] = ()
    notes: tuple[str, ...] = ()


def patch_of(run: StoredRun, row: Row) -> Patch | None:
    """None where the call kept nothing of its room."""
    if row.patch:
        diff = run.text(row.patch.diff.sha256)
        note = "It is withheld." if diff is None else "It is cut." if row.patch.diff.cut else None
        whole = FileChange(
            path=some(list(row.patch.files)), state="changed", diff=diff or "", note=note
        )
        return Patch(files=(whole,) if row.patch.files else ())
    try:
        if (last := last_room(run, row)) is None:
            return None
        # A later submission goes on from the one before, and is graded on the work of both.
        start = row.input if run.lock.mode == "chain" else None
        first = run.run_files.first_room(row.case, row.arm, start)
        # What other turns left in the scratch folder is no work of this one.
        first = overlaid(first, folder) if (folder := run.run_files.handed_to(row)) else first
    except UnavailableError as error:
        return Patch(notes=(f"The patch cannot be shown, because the export withholds {error}.",))
    paths = {*first.files, *first.links, *last.files, *last.links}
    changed = sorted(path for path in paths if _state(first, path) != _state(last, path))
    of_git = [path for path in changed if path.partition("/")[0] == ".git"]
    rest = [path for path in changed if path.partition("/")[0] != ".git"]
    generated = list(filter(_is_generated, rest))
    shown = [path for path in rest if not _is_generated(path)] + generated[:_GENERATED_FILES]
    notes = _notes(row, last, len(generated) - _GENERATED_FILES, len(of_git))
    return Patch(
        files=tuple(_change(run, path, first, last) for path in shown),
        notes=(*_live_notes(run, row, first), *notes),
    )


def _live_notes(run: StoredRun, row: Row, first: Tree) -> Iterator[str]:
    if row.room and run.lock.live_of(row.case):
        yield (
            "The image's own files are not stored, so one that the agent changed is shown whole, "
            "as added. Changes outside the working folder are unknown."
        )
        stored = run.run_files.tree(row.room)
        if stored.left_out[MOST_LEFT_OUT - 1 :]:
            yield f"Only the first {MOST_LEFT_OUT:,} of the files that were not stored are counted."
        if removed := [p for p in stored.removed if not first.has(p)]:
            yield f"Removed from the image's files: {some(removed)}."


def last_room(run: StoredRun, row: Row) -> Tree | None:
    """As the agent left it, or else its start with the outputs and the scratch folder as kept."""
    run_files, lock = run.run_files, run.lock
    if row.room:
        return run_files.first_room(row.case, row.arm, row.room)
    if not (row.outputs or row.scratch or (lock.keep.outputs and row.outcome == "completed")):
        return None
    kept = Globs([*lock.keep.outputs, *([lock.scratch] if row.scratch and lock.scratch else [])])
    first = run_files.first_room(row.case, row.arm, row.input)
    files = {
        path: evolve(
            first.files.get(path) or Entry(sha256=output.sha256, bytes=0),
            sha256=output.sha256,
            bytes=output.bytes,
            cut=output.cut,
        )
        for path, output in row.outputs.items()
    }
    files |= run_files.tree(row.scratch.last).files if row.scratch else {}
    others = only(first, lambda path: path in first.links or not kept.match(path))
    return overlaid(others, Tree(files=files))


def _state(tree: Tree, path: str) -> object:
    entry = tree.files.get(path)
    return (entry.sha256, entry.executable) if entry else tree.links.get(path)


def _is_generated(path: str) -> bool:
    parts = path.split("/")
    return any(p in _GENERATED_FOLDERS or p.endswith(_GENERATED_ENDINGS) for p in parts)


def _notes(row: Row, last: Tree, generated: int, of_git: int) -> Iterator[str]:
    if not row.room:
        yield "Only the plan's outputs were kept, so a change to any other file is unknown."
    if generated > 0:
        yield f"Not shown: {counted_noun(generated, 'more generated file')}. `checkout` has all."
    if of_git:
        yield f"Not shown: {counted_noun(of_git, 'file')} under .git. `checkout` has all."
    for paths, why in (
        (last.left_out, "too large or too many"),
        (last.skipped, "a special file or name"),
    ):
        if paths:
            more = f" and {len(paths) - 5:,} more" if paths[5:] else ""
            yield f"Not stored, as {why}: {', '.join(paths[:5])}{more}."


def _mode(tree: Tree, path: str) -> str | None:
    if entry := tree.files.get(path):
        return "100755" if entry.executable else "100644"
    return "120000" if path in tree.links else None


def _change(run: StoredRun, path: str, first: Tree, last: Tree) -> FileChange:
    was, now = _mode(first, path), _mode(last, path)
    change = FileChange(
        path=path,
        state="changed" if was and now else "added" if now else "removed",
        generated=_is_generated(path),
    )
    modes = f"old mode {was}\nnew mode {now}\n" if was != now else ""
    modes = modes if was and now else f"{'new' if now else 'deleted'} file mode {was or now}\n"
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = f"diff --git {a} {b}\n{modes}"
    a, b = a if was else "/dev/null", b if now else "/dev/null"
    # Without this line, git would apply the header alone and make an empty file.
    unshown = evolve(change, diff=f"{head}Binary files {a} and {b} differ\n")
    try:
        old, new = _text(run, first, path), _text(run, last, path)
    except UnavailableError as error:
        return evolve(unshown, note=f"The export withholds {error}.")
    if old is None or new is None:
        size = (last if path in last.files else first).files[path].bytes
        return evolve(unshown, note=f"It is not text, or too large ({size:,} bytes).")
    exact, names, note = hunks(old, new), f"--- {a}\n+++ {b}\n", None
    body = exact.encode(errors="surrogateescape").decode(errors="backslashreplace")
    if (left_out := len(body) - _DIFF_CHARACTERS) > 0:
        note = f"Cut: {left_out:,} more characters follow. `checkout` has the whole file."
    elif path in last.files and last.files[path].cut:
        note = "Cut: only the start and the end of the file were kept."
    elif body != exact:
        note = "It is not UTF-8, so some bytes are shown by their numbers."
    return evolve(change, diff=head + (names if body else "") + body[:_DIFF_CHARACTERS], note=note)


def _quoted(name: str) -> str:
    """As git writes a name that holds a control character, a quote or a backslash."""
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\{ord(found[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _text(run: StoredRun, tree: Tree, path: str) -> str | None:
    """None for a file that is not text."""
    if (entry := tree.files.get(path)) is None:
        return tree.links.get(path, "")
    if entry.bytes > ceilings.KEPT_BYTES and not entry.cut:
        return None
    data = run.run_files.read(entry.sha256)
    return None if b"\0" in data else data.decode(errors="surrogateescape")
