"""Writing a stranger's files into a new project. None may leave it, or change whom it trusts."""

import posixpath
import re
from itertools import count
from pathlib import Path

from harness.base.digests import sha256
from harness.records.lock import Entry, Tree
from harness.rooms.staging import lay_over
from harness.rules.run_files import Chunks
from harness.rules.trees import moved, only

_THE_PROJECTS_OWN = re.compile(
    r"\.|plans|corpus|(?:\.git|\.gitattributes|runs|reports)(?:/.*)?"
    r"|plans/(?:allowed_signers|tsa\.pem|[^/]*\.(?:lock\.json|approval\.\w+|original))(?:/.*)?",
    re.IGNORECASE | re.DOTALL,
)


def inside(*parts: str) -> str | None:
    """The path from the project's folder, unless it leads out of that."""
    path = posixpath.normpath(posixpath.join(*parts))
    return None if path.startswith("/") or path.partition("/")[0] == ".." else path


class NewProject:
    def __init__(self, root: Path, chunks: Chunks) -> None:
        self.root, self._chunks = root, chunks
        self.written: list[str] = []

    def restore(self, path: str, tree: Tree) -> bool:
        """False if some of it may not be written."""
        whole = moved(tree, path)
        allowed = only(whole, lambda p: inside(p) == p and not _THE_PROJECTS_OWN.fullmatch(p))
        lay_over(str(self.root), allowed, self._chunks, None)
        self.written += [path] if any(allowed.paths) else []
        return list(allowed.paths) == list(whole.paths)

    def add(self, path: str, data: bytes) -> bool:
        if allowed := not _THE_PROJECTS_OWN.fullmatch(path):
            self.write(path, data)
            self.written.insert(0, path)
        return allowed

    def add_roots(self, path: str, roots: Path) -> bool:
        """They are the user's own, and take the place of any that came with the run."""
        if allowed := path == "plans/tsa.pem" or not _THE_PROJECTS_OWN.fullmatch(path):
            self.write(path, roots.read_bytes())
        return allowed

    def write(self, path: str, data: bytes) -> None:
        """One of the harness's own files."""
        tree = Tree(files={path: Entry(sha256=sha256(data), bytes=len(data))})
        lay_over(str(self.root), tree, lambda _: (data,), None)

    def free_path(self, folder: str, name: str) -> str:
        name = posixpath.basename(name).lstrip(".") or "file"
        paths = (f"{folder}/{n}/{name}" if n > 1 else f"{folder}/{name}" for n in count(1))
        return next(path for path in paths if not (self.root / path).exists())
