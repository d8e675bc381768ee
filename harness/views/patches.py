"""All that a call changed in its room, source first. Whatever is left out is named or counted."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

from attrs import evolve, frozen

from harness.analysis.verified import StoredRun
from harness.base import ceilings
from harness.base.globs import Globs
from harness.base.words import counted_noun, some
from harness.records import rows
from harness.records.lock import Entry, Tree
from harness.records.rows import HowChanged, Row
from harness.rules.run_files import UnavailableError
from harness.rules.trees import folders_above, only, overlaid

_GENERATED_FOLDERS = frozenset(
    {"__pycache__", "node_modules", "site-packages", ".venv", "venv", ".tox", ".hypothesis"}
)
_GENERATED_ENDINGS = (".pyc", ".pyo", ".o", ".so", ".class", "_cache", ".egg-info", ".dist-info")
_GENERATED_FILES = 20
_DIFF_CHARACTERS = 1_000_000
_CONTEXT = 3
# Past about so many comparisons, all between the first change and the last is one replacement.
_MOST_WORK = 20_000_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")

# What to do, and the lines of the old text and of the new that it is done with.
_Edit = tuple[str, int, int, int, int]


@frozen(kw_only=True)
class FileChange:
    """The change of one file. `note` says why `diff` is missing or is not whole."""

    path: str
    state: HowChanged
    diff: str = ""
    note: str | None = None
    # A cache, a compiled file or an installed package.
    generated: bool = False


@frozen(kw_only=True)
class Patch:
    """The changes that a call made. `notes` say what they do not cover."""

    files: tuple[FileChange, ...] = ()
    notes: tuple[str, ...] = ()


def patch_of(run: StoredRun, row: Row) -> Patch | None:
    """What a call changed, or None if it kept nothing of its room."""
    if row.patch:
        return _stored_patch(run, row.patch)
    try:
        last = last_room(run, row)
        if last is None:
            return None
        first = first_room(run, row)
    except UnavailableError as error:
        return Patch(notes=(f"The patch cannot be shown, because this copy withholds {error}.",))
    source, generated, of_git, unstored = [], [], [], set(last.left_out)
    for path in sorted({*first.files, *first.links, *last.files, *last.links}):
        if _state(first, path) == _state(last, path):
            continue
        if not unstored.isdisjoint((path, *folders_above(path))):
            continue  # what became of it is unknown
        if path.partition("/")[0] == ".git":
            of_git.append(path)
        elif _is_generated(path):
            generated.append(path)
        else:
            source.append(path)
    shown = source + generated[:_GENERATED_FILES]
    return Patch(
        files=tuple(_change(run, path, first, last) for path in shown),
        notes=tuple(_notes(row, last, len(generated) - _GENERATED_FILES, len(of_git))),
    )


def _stored_patch(run: StoredRun, stored: rows.Patch) -> Patch:
    """A diff that was taken during the call, which covers all its files at once."""
    if not stored.files:
        return Patch()
    diff, note = run.text(stored.diff.sha256), None
    if diff is None:
        note = "It is withheld."
    elif stored.diff.cut:
        note = "It is cut."
    whole = FileChange(path=some(list(stored.files)), state="changed", diff=diff or "", note=note)
    return Patch(files=(whole,))


def first_room(run: StoredRun, row: Row) -> Tree:
    """The room against which a call's work is shown."""
    # A later submission goes on from the one before, and is graded on the work of both.
    start = row.input if run.lock.mode == "chain" else None
    room = run.run_files.first_room(row.case, row.arm, start)
    top = run.run_files.laid_over(row)
    return overlaid(room, top) if top else room


def last_room(run: StoredRun, row: Row) -> Tree | None:
    """The room as the agent left it, or else its start with the kept outputs and scratch folder."""
    run_files, lock = run.run_files, run.lock
    if row.room:
        return run_files.first_room(row.case, row.arm, row.room)
    if not (row.outputs or row.scratch or (lock.keep.outputs and row.outcome == "completed")):
        return None
    patterns = list(lock.keep.outputs)
    if row.scratch and lock.scratch:
        patterns.append(lock.scratch)
    kept = Globs(patterns)
    first = run_files.first_room(row.case, row.arm, row.input)
    files = {}
    for path, output in row.outputs.items():
        # An output's mode is not stored, so it keeps the one that it started with.
        entry = first.files.get(path) or Entry(sha256=output.sha256, bytes=0)
        files[path] = evolve(entry, sha256=output.sha256, bytes=output.bytes, cut=output.cut)
    if row.scratch:
        files |= run_files.tree(row.scratch.last).files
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
    unstored = {
        "too large, too many or unreadable": last.left_out,
        "a special file or name": last.skipped,
    }
    for why, paths in unstored.items():
        if paths:
            more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
            yield f"Not stored, as {why}: {', '.join(paths[:5])}{more}."


def _mode(tree: Tree, path: str) -> str | None:
    if entry := tree.files.get(path):
        return "100755" if entry.executable else "100644"
    return "120000" if path in tree.links else None


def _change(run: StoredRun, path: str, first: Tree, last: Tree) -> FileChange:
    was, now = _mode(first, path), _mode(last, path)
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = f"diff --git {a} {b}\n"
    state: HowChanged = "changed"
    if was is None:
        state, a = "added", "/dev/null"
        head += f"new file mode {now}\n"
    elif now is None:
        state, b = "removed", "/dev/null"
        head += f"deleted file mode {was}\n"
    elif was != now:
        head += f"old mode {was}\nnew mode {now}\n"
    change = FileChange(path=path, state=state, generated=_is_generated(path))
    # Without this line, git would apply the header alone and make an empty file.
    unshown = evolve(change, diff=f"{head}Binary files {a} and {b} differ\n")
    try:
        old, new = _text(run, first, path), _text(run, last, path)
    except UnavailableError as error:
        return evolve(unshown, note=f"This copy withholds {error}.")
    if old is None or new is None:
        size = (last if path in last.files else first).files[path].bytes
        return evolve(unshown, note=f"It is not text, or too large ({size:,} bytes).")
    exact, note = hunks(old, new), None
    body = exact.encode(errors="surrogateescape").decode(errors="backslashreplace")
    if len(body) > _DIFF_CHARACTERS:
        left_out = len(body) - _DIFF_CHARACTERS
        note = f"Cut: {left_out:,} more characters follow. `checkout` has the whole file."
    elif path in last.files and last.files[path].cut:
        note = "Cut: only the start and the end of the file were kept."
    elif body != exact:
        note = "It is not UTF-8, so some bytes are shown by their numbers."
    if body:
        head += f"--- {a}\n+++ {b}\n"
    return evolve(change, diff=head + body[:_DIFF_CHARACTERS], note=note)


def _quoted(name: str) -> str:
    """A name as git writes it: in quotes if it holds a control character, quote or backslash."""
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\{ord(found[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _text(run: StoredRun, tree: Tree, path: str) -> str | None:
    """A file's text or a link's target. It is empty if absent, and None if it is not text."""
    entry = tree.files.get(path)
    if entry is None:
        return tree.links.get(path, "")
    if entry.bytes > ceilings.KEPT_BYTES and not entry.cut:
        return None
    data = run.run_files.read(entry.sha256)
    return None if b"\0" in data else data.decode(errors="surrogateescape")


def hunks(before: str, after: str) -> str:
    """The difference between two texts, in the unified form that `git apply` takes."""
    old, new = _LINE.findall(before), _LINE.findall(after)
    return "".join(line for group in _groups(old, new) for line in _hunk(group, old, new))


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many lines the two have in common at their start."""
    pairs = zip(one, other, strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _groups(old: list[str], new: list[str]) -> Iterator[list[_Edit]]:
    """Only the part between the shared start and the shared end is searched."""
    if old == new:
        return
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    start, spare = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    first, second = old[start : len(old) - spare], new[start : len(new) - spare]
    if _work(first, second) > _MOST_WORK:
        ends = len(old) - tail, len(new) - tail
        yield [
            ("equal", start, head, start, head),
            ("replace", head, ends[0], head, ends[1]),
            ("equal", ends[0], len(old) - spare, ends[1], len(new) - spare),
        ]
        return
    edits = SequenceMatcher(None, first, second).get_grouped_opcodes(_CONTEXT)
    for group in edits:
        yield [(kind, a + start, b + start, c + start, d + start) for kind, a, b, c, d in group]


def _work(old: Sequence[str], new: Sequence[str]) -> int:
    """difflib skips the commonest lines, pairs up all others, and does so again at each change."""
    first, second = Counter(old), Counter(new)
    common = len(new) // 100 + 1
    pairs = sum(count * first[line] for line, count in second.items() if count <= common)
    changes = min((first - second).total(), (second - first).total())
    return pairs * (1 + changes // 4)


def _hunk(group: list[_Edit], old: list[str], new: list[str]) -> Iterator[str]:
    def span(start: int, end: int) -> str:
        """Lines count from 1, and an empty span names the line before it."""
        first = start + 1 if end > start else start
        return f"{first},{end - start}"

    yield f"@@ -{span(group[0][1], group[-1][2])} +{span(group[0][3], group[-1][4])} @@\n"
    for kind, old_start, old_end, new_start, new_end in group:
        if kind == "equal":
            marked = [f" {line}" for line in old[old_start:old_end]]
        else:
            marked = [f"-{line}" for line in old[old_start:old_end]]
            marked += [f"+{line}" for line in new[new_start:new_end]]
        for line in marked:
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
