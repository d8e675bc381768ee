"""The web pages among a call's outputs, with the files that they load."""

import mimetypes
import posixpath
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from harness import ceilings
from harness.digests import sha256_json
from harness.judge.run_files import UnavailableError
from harness.records.lock import Entry
from harness.records.rows import Row
from harness.report.patches import last_room
from harness.report.verified import StoredRun

_PAGES = (".html", ".htm", ".svg")
_MOST_PAGES = 50
_LOADS_OTHERS = (*_PAGES, ".css", ".js", ".mjs")
_LIVE_BYTES = 16 * ceilings.MB
_DEEPEST = 8
# A file's name in quotes, in url() or after an attribute's equals sign.
_REFERENCE = re.compile(
    r"""(?<=["'(=])([^"'()<>=\n?#]{1,300}?)(?:[?#][^"'()<>\s]*)?(?=["')>]|\s+\w+=|\s*/?>)"""
)
_RESOURCE = re.compile(
    r"""<(?:script|img|link|audio|video|source)\b[^<>]*?\b(?:src|href)\s*=\s*["']?(?!data:|#)([^"'\s>]+)""",
    re.IGNORECASE,
)
# A sandboxed frame has no origin, so it has no storage or cookies unless it is given some.
_STORAGE = """<script>
for (const name of ["localStorage", "sessionStorage"]) {
  const held = {};
  const methods = {
    getItem: (key) => (Object.hasOwn(held, key) ? held[key] : null),
    setItem: (key, value) => void (held[key] = String(value)),
    removeItem: (key) => void delete held[key],
    clear: () => Object.keys(held).forEach((key) => delete held[key]),
    key: (place) => Object.keys(held)[place] ?? null,
    get length() { return Object.keys(held).length; },
  };
  Object.defineProperty(window, name, { value: Object.setPrototypeOf(held, methods) });
}
Object.defineProperty(document, "cookie", { value: "", writable: true });
document.currentScript.remove();
</script>"""


class Page(NamedTuple):
    path: str
    # Its own file, and all that it may load.
    files: Mapping[str, Entry]

    @property
    def key(self) -> str:
        """The same for pages that must look the same."""
        return sha256_json([self.path, {p: entry.sha256 for p, entry in self.files.items()}])[:24]


class LivePage(NamedTuple):
    """`note` says why there is no `html`, or what that lacks."""

    html: str | None
    note: str | None = None


def pages_of(run: StoredRun, row: Row) -> Iterator[Page]:
    """Those that the plan keeps by name or, if it names none, that the call wrote."""
    with suppress(UnavailableError):
        if (last := last_room(run, row)) is None:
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
        if path.lower().endswith(_LOADS_OTHERS) and room[path].bytes <= _LIVE_BYTES:
            names = _REFERENCE.findall(run.text(room[path].sha256) or "")
            paths = (_resolved(name, path, page, room) for name in dict.fromkeys(names))
            found += [other for other in dict.fromkeys(paths) if other and other not in found]
    return {path: room[path] for path in found}


def _resolved(name: str, holder: str, page: str, files: Mapping[str, Entry]) -> str | None:
    """A script's fetch starts from its page's folder, and anything else from its own."""
    folders = map(posixpath.dirname, (holder, page))
    paths = (posixpath.normpath(posixpath.join("/", f, unquote(name)))[1:] for f in folders)
    return next((p for p in paths if p in files and not p.lower().endswith(_PAGES[:2])), None)


def live_page(run: StoredRun, page: Page) -> LivePage:
    """One document with its files inside it, since a sandboxed frame can fetch none."""
    if cut := next((path for path, entry in page.files.items() if entry.cut), None):
        return LivePage(None, f"It cannot be run, because only a part of {cut} was kept.")
    try:
        html = _Inliner(run, page).inlined(page.path, ()).decode(errors="replace")
    except UnavailableError as error:
        return LivePage(None, f"It cannot be run, because the export withholds {error}.")
    except OverflowError:
        limit = _LIVE_BYTES // ceilings.MB
        return LivePage(
            None, f"It cannot be run here, because with its files it is over {limit} MB."
        )
    missing = list(dict.fromkeys(name[:100] for name in _RESOURCE.findall(html)))[:5]
    doctype = re.match(r"\ufeff?\s*(?:<!doctype[^>]*>)?", html, re.IGNORECASE)
    start = doctype.end() if doctype else 0
    return LivePage(
        html[:start] + _STORAGE + html[start:],
        f"It runs without {', '.join(missing)}: only kept files are there, and no network."
        if missing
        else None,
    )


class _Inliner:
    def __init__(self, run: StoredRun, page: Page) -> None:
        self._run, self._page, self._bytes = run, page, 0

    def inlined(self, path: str, holders: tuple[str, ...]) -> bytes:
        self._bytes += self._page.files[path].bytes
        if self._bytes > _LIVE_BYTES:
            raise OverflowError
        data = self._run.run_files.read(self._page.files[path].sha256)
        if not path.lower().endswith(_LOADS_OTHERS) or len(holders) > _DEEPEST:
            return data

        def address(found: re.Match[str]) -> str:
            other = _resolved(found[1], path, self._page.path, self._page.files)
            if other is None or other in (*holders, path):
                return found[0]
            kind = mimetypes.guess_type(other)[0] or "application/octet-stream"
            content = b64encode(self.inlined(other, (*holders, path))).decode()
            return f"data:{kind};charset=utf-8;base64,{content}"

        return _REFERENCE.sub(address, data.decode(errors="replace")).encode()
