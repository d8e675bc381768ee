"""Who wrote each line of a scratch folder, followed from turn to turn."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from harness.judge.shared_lines import is_telling, lines_of


class Author(NamedTuple):
    """A member's case and its call. The artifact has neither."""

    case: str | None = None
    call: int | None = None


class WrittenFile(NamedTuple):
    sha256: str
    # By the text of each line. A file with no text has one entry, for the whole of it.
    authors: dict[str, Author]


Folder = dict[str, WrittenFile]


def telling_lines(folder: Folder) -> dict[str, Author]:
    files = folder.values()
    return {line: by for file in files for line, by in file.authors.items() if is_telling(line)}


class Authorship:
    """What is kept, moved or copied stays its first author's, even after a spell elsewhere."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self.folder: Folder = {}
        self._read = read
        self._first: dict[str, Author] = {}

    def take(self, digests: Mapping[str, str], author: Author) -> None:
        """The folder as a turn left it."""
        present = {file.sha256: file for file in self.folder.values()}
        moved = {f.sha256: f for path, f in self.folder.items() if digests.get(path) != f.sha256}

        def written(path: str, digest: str) -> WrittenFile:
            before = self.folder.get(path)
            if before and before.sha256 == digest:
                return before
            lines = list(filter(None, lines_of(data := self._read(digest))))
            # Two members may well write the same short word.
            is_a_copy = digest in present and (not lines or any(map(is_telling, lines)))
            if data and (is_a_copy or digest in moved):
                return moved.get(digest) or present[digest]
            kept = before.authors if before else {}
            authors = {line: kept.get(line) or self._first.get(line) or author for line in lines}
            return WrittenFile(digest, authors or {"": author})

        self.folder = {path: written(path, digest) for path, digest in digests.items()}
        self._first |= telling_lines(self.folder)
