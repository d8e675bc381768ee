"""Finding a repository's fixes, and splitting each into its tests and its solution."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from attrs import frozen

from harness.base.words import shortened
from harness.records.corpus import File
from harness.rooms.git import EXECUTABLE, LINK, SUBMODULE, GitError, Item, Repository
from harness.rooms.staging import write_new
from harness.rules.calls.suite_files import is_test

_PROSE = re.compile(r"^(?:docs?|\.github)/|\.(?:md|rst|txt|adoc)$|(?:^|/)[A-Z_-]+$")
# The mode that git gives a file which a commit removed.
_ABSENT = "000000"
# How many commits are listed at a time, since a history may be very long.
_PAGE = 200
_COMMENT = re.compile(r"\s*(?:#|//|/?\*|--|\"\"\")")
_KEYWORD = re.compile(r"^(?:return|raise|throw|if|elif|while|yield|const|let|var)\s+")
# Two things with an operator between them, or a call with an argument.
_EXPRESSION = re.compile(r"[\w)\]\"']\s*(?:[-+*/%<>=!&|]+|\b(?:is|in|or|and)\b)\s*\S|\w[(\[][^)\]]")


def is_source(path: str) -> bool:
    return not (is_test(path) or _PROSE.search(path))


@frozen
class Fix:
    """A commit and what it changed. A merge is compared with its first parent."""

    repository: Repository
    commit: str
    parent: str | None
    changes: tuple[Item, ...]

    @classmethod
    def of(cls, repository: Repository, commit: str, parent: str | None) -> "Fix":
        if parent is None:
            return cls(repository, commit, None, ())
        asked = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none")
        fields = repository.git(*asked, parent, commit).split(b"\0")[:-1]
        changes = []
        for facts, path in zip(fields[::2], fields[1::2], strict=True):
            _old_mode, mode, _old_blob, blob, _status = facts.decode().split()
            changes.append(Item(mode, blob, 0, os.fsdecode(path)))
        return cls(repository, commit, parent, tuple(changes))

    @property
    def tests(self) -> list[Item]:
        return [item for item in self.changes if is_test(item.path)]

    @property
    def solution(self) -> list[Item]:
        return [item for item in self.changes if not is_test(item.path)]

    @property
    def sources(self) -> list[str]:
        return [item.path for item in self.changes if is_source(item.path)]

    @property
    def message(self) -> str:
        asked = ("log", "-1", "--no-show-signature", "--encoding=UTF-8", "--format=%B")
        return self.repository.git(*asked, self.commit, "--").decode(errors="replace").strip()

    def added_and_removed(self) -> tuple[list[str], list[str]]:
        """The lines of source that the fix added, and those that it removed."""
        paths = [f":(literal){path}" for path in self.sources]
        asked = ("diff-tree", "-r", "-U0", "--no-ext-diff", "--no-textconv", str(self.parent))
        patch = self.repository.git(*asked, self.commit, "--", *paths[:1000]) if paths else b""
        lines = patch.decode(errors="replace").splitlines()
        added = [line[1:] for line in lines if line.startswith("+") and line[:4] != "+++ "]
        removed = [line[1:] for line in lines if line.startswith("-") and line[:4] != "--- "]
        return added, removed

    def export(self, items: Sequence[Item], corpus_folder: Path, source: str) -> tuple[File, ...]:
        """Write the files as the fix left them, and return the entries that put them in a room."""
        present = [item for item in items if item.mode != _ABSENT]
        # Links come last, so that no file is written through one.
        for item in sorted(present, key=lambda item: item.mode == LINK):
            item.refuse_odd_path()
            if item.mode == SUBMODULE:
                raise GitError(f"it changes the submodule {item.path}")
            path = corpus_folder / source / item.path
            path.parent.mkdir(parents=True, exist_ok=True)
            content = self.repository.git("cat-file", "blob", item.name)
            if item.mode == LINK:
                path.symlink_to(os.fsdecode(content))
            else:
                write_new(str(path), [content], executable=item.mode == EXECUTABLE)
        entries = [File(path=".", source=source)] if present else []
        entries += (File(path=item.path, remove=True) for item in items if item.mode == _ABSENT)
        return tuple(entries)


def named_fixes(repository: Repository, names: Sequence[str]) -> list[Fix]:
    commits = dict.fromkeys(map(repository.commit_named, names))
    return [Fix.of(repository, *_history(repository, "-1", commit)[0]) for commit in commits]


def recent_fixes(repository: Repository) -> Iterator[Fix]:
    """The commits that change both tests and source, newest first. Merges are passed over."""
    head = repository.commit_named("HEAD")
    for skipped in count(0, _PAGE):
        page = _history(repository, "--no-merges", f"--skip={skipped}", f"-{_PAGE}", head)
        fixes = (Fix.of(repository, commit, parent) for commit, parent in page)
        yield from (fix for fix in fixes if fix.tests and fix.sources)
        if len(page) < _PAGE:
            return


def _history(repository: Repository, *arguments: str) -> list[tuple[str, str | None]]:
    """Each commit that `git rev-list` gives, with its first parent."""
    lines = repository.git("rev-list", "--parents", *arguments, "--").decode().splitlines()
    return [(commit, next(iter(parents), None)) for commit, *parents in map(str.split, lines)]


def giveaway(
    message: str, added: Sequence[str], removed: Sequence[str], paths: Sequence[str]
) -> str | None:
    """How a commit's message gives its fix away. It finds quotations, and no paraphrase.

    `added` and `removed` are the fix's lines of source, and `paths` its files.
    """
    code = [line.strip() for line in added if not _COMMENT.match(line)]
    said, before, after = (_without_spaces(" ".join(text)) for text in ([message], removed, code))
    whole = [_KEYWORD.sub("", line).rstrip(";:{, ") for line in code]
    for piece in (*whole, *re.findall(r"`+([^`\n]+)`+", message)):
        is_new = _without_spaces(piece) in after and _without_spaces(piece) not in before
        is_code = _EXPRESSION.search(piece) and re.search(r"[^\w\s.,'-]| - ", piece)
        if is_new and is_code and _without_spaces(piece) in said:
            return f"quotes the fix: {shortened(piece)}"
    for path in paths:
        name = path.rpartition("/")[2]
        if "." in name and re.search(rf"(?<![\w.-]){re.escape(name)}(?!\w)", message):
            return f"names the file to change: {path}"
    return None


def _without_spaces(text: str) -> str:
    return "".join(text.split())
