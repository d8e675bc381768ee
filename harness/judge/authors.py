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


def after_turn(
    folder: Folder, digests: Mapping[str, str], author: Author, read: Callable[[str], bytes]
) -> Folder:
    """What was kept, moved or copied within the folder stays its first author's."""
    known, by_digest = telling_lines(folder), {file.sha256: file for file in folder.values()}

    def written(path: str, digest: str) -> WrittenFile:
        before = folder.get(path)
        if before and before.sha256 == digest:
            return before
        lines = list(filter(None, lines_of(data := read(digest))))
        if data and digest in by_digest and (not lines or any(map(is_telling, lines))):
            return by_digest[digest]
        kept = before.authors if before else {}
        authors = {line: kept.get(line) or known.get(line) or author for line in lines}
        return WrittenFile(digest, authors or {"": author})

    return {path: written(path, digest) for path, digest in digests.items()}
