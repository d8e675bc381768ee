"""An output as one document that holds its own files, since a sandboxed frame can fetch none."""

import json
import mimetypes
import re
from base64 import b64encode
from pathlib import Path
from typing import NamedTuple

from harness.analysis.verified import StoredRun
from harness.base import ceilings
from harness.rules.run_files import UnavailableError
from harness.views.outputs import HTML, LIVE_BYTES, LOADS_OTHERS, REFERENCE, Page, resolved

_DEEPEST = 8
# What stands before a name that is loaded, and not merely mentioned.
_LOADING = re.compile(
    r"""(?:\b(?:src|href|poster|data)\s*=|\b(?:url|Worker|import)\(|\bimport|\bfrom)\s*["'`]?\Z""",
    re.IGNORECASE,
)
_RESOURCE = re.compile(
    r"""<(?:script|img|link|audio|video|source)\b[^<>]*?\b(?:src|href)\s*=\s*["']?(?!data:|#)([^"'\s>]+)""",
    re.IGNORECASE,
)


class LivePage(NamedTuple):
    """`note` says why there is no `html`, or what that lacks."""

    html: str | None
    note: str | None = None


def live_page(run: StoredRun, page: Page) -> LivePage:
    if cut := next((path for path, entry in page.files.items() if entry.cut), None):
        return LivePage(None, f"It cannot be run, because only a part of {cut} was kept.")
    try:
        inliner = _Inliner(run, page)
        html = inliner.inlined(page.path, ()).decode(errors="replace")
        files = inliner.for_scripts() if "<script" in html.lower() else {}
    except UnavailableError as error:
        return LivePage(None, f"It cannot be run, because the export withholds {error}.")
    except OverflowError:
        limit = LIVE_BYTES // ceilings.MB
        return LivePage(
            None, f"It cannot be run here, because with its files it is over {limit} MB."
        )
    missing = list(dict.fromkeys(name[:100] for name in _RESOURCE.findall(html)))[:5]
    doctype = re.match(r"\ufeff?\s*(?:<!doctype[^>]*>)?", html, re.IGNORECASE)
    start = doctype.end() if doctype else 0
    return LivePage(
        html[:start] + _frame_script(page.path, files) + html[start:],
        f"It runs without {', '.join(missing)}: only kept files are there, and no network."
        if missing
        else None,
    )


def _frame_script(path: str, files: dict[str, str]) -> str:
    code = (Path(__file__).with_name("page") / "frame.js").read_text(encoding="utf-8")
    given = json.dumps([path, files]).replace("<", "\\u003c")
    return f"<script>{{{code.replace('export ', '')}prepareFrame(...{given});}}</script>"


class _Inliner:
    def __init__(self, run: StoredRun, page: Page) -> None:
        self._run, self._page, self._bytes = run, page, 0
        self._code_inside: set[str] = set()

    def inlined(self, path: str, holders: tuple[str, ...]) -> bytes:
        self._bytes += self._page.files[path].bytes
        if self._bytes > LIVE_BYTES:
            raise OverflowError
        data = self._run.run_files.read(self._page.files[path].sha256)
        if not path.lower().endswith(LOADS_OTHERS) or len(holders) > _DEEPEST:
            return data
        self._code_inside.update([] if path.lower().endswith(".svg") else [path])

        def address(found: re.Match[str]) -> str:
            other = resolved(found[1], path, self._page.path, self._page.files)
            is_loaded = _LOADING.search(found.string, max(found.start() - 40, 0), found.start())
            if other is None or other in (*holders, path) or not is_loaded:
                return found[0]
            return self._address(other, (*holders, path))

        return REFERENCE.sub(address, data.decode(errors="replace")).encode()

    def for_scripts(self) -> dict[str, str]:
        """The address of each file that a script could ask for by a name that it works out."""
        left = sorted(self._page.files.keys() - self._code_inside - {self._page.path})
        return {path: self._address(path, ()) for path in left if not path.lower().endswith(HTML)}

    def _address(self, path: str, holders: tuple[str, ...]) -> str:
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        content = b64encode(self.inlined(path, holders)).decode()
        return f"data:{kind};charset=utf-8;base64,{content}"
