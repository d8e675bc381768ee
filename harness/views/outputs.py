"""The web pages among a call's outputs, with the files that they may load."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from harness.analysis.verified import HALTED, StoredRun
from harness.base import ceilings
from harness.base.digests import sha256_json
from harness.records.lock import Entry
from harness.records.rows import Row
from harness.rules.run_files import UnavailableError
from harness.views.patches import last_room

HTML = (".html", ".htm")
_PAGES = (*HTML, ".svg")
_MOST_PAGES = 50
LOADS_OTHERS = (*_PAGES, ".css", ".js", ".mjs")
LIVE_BYTES = 16 * ceilings.MB
# A file's name in quotes, in url() or after an attribute's equals sign.
REFERENCE = re.compile(
    r"""(?<=["'`(=])([^"'`()<>=\n?#]{1,300}?)(?:[?#][^"'()<>\s]*)?(?=["'`)>]|\s+\w+=|\s*/?>)"""
)


class Page(NamedTuple):
    path: str
    # Its own file, and all that it may load.
    files: Mapping[str, Entry]

    @property
    def key(self) -> str:
        """The same for pages that must look the same."""
        return sha256_json([self.path, {p: entry.sha256 for p, entry in self.files.items()}])[:24]


def pages_of(run: StoredRun, row: Row) -> Iterator[Page]:
    """Those that the plan keeps by name or, if it names none, that the call wrote."""
    with suppress(UnavailableError):
        if row.cause in HALTED or (last := last_room(run, row)) is None:
            return
        paths = list(row.outputs)
        if not (paths or any(path.lower().endswith(_PAGES) for path in last.files)):
            return
        if not paths:
            first = run.run_files.first_room(row.case, row.arm, row.input).files
            paths = [path for path, entry in last.files.items() if first.get(path) != entry]
        kept = {path: last.files[path] for path in row.outputs}
        for path in [path for path in paths if path.lower().endswith(_PAGES)][:_MOST_PAGES]:
            yield Page(path, kept | _reached(run, path, last.files))


def _reached(run: StoredRun, page: str, room: Mapping[str, Entry]) -> dict[str, Entry]:
    found = [page]
    for path in found:
        if path.lower().endswith(LOADS_OTHERS) and room[path].bytes <= LIVE_BYTES:
            names = REFERENCE.findall(run.text(room[path].sha256) or "")
            paths = (resolved(name, path, page, room) for name in dict.fromkeys(names))
            found += [other for other in dict.fromkeys(paths) if other and other not in found]
    return {path: room[path] for path in found}


def resolved(name: str, holder: str, page: str, files: Mapping[str, Entry]) -> str | None:
    """A script's fetch starts from its page's folder, and anything else from its own."""
    folders = map(posixpath.dirname, (holder, page))
    paths = (posixpath.normpath(posixpath.join("/", f, unquote(name)))[1:] for f in folders)
    return next((p for p in paths if p in files and not p.lower().endswith(HTML)), None)
