"""`renders.json`: what `--render` drew, which a later report shows again."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import Factory, evolve, frozen

from harness.analysis.verified import VerifiedRun
from harness.base.disk import write_whole
from harness.base.errors import EvidenceError, InputError
from harness.records.codec import decode, pretty
from harness.views.outputs import Page

_NAME = "renders.json"


@frozen(kw_only=True)
class Drawings:
    browser: str | None = None
    # By "CALL/PATH".
    renders: dict[str, dict[str, Any]] = Factory(dict)

    def of(self, call: int, page: Page) -> dict[str, Any]:
        """A record of another run's page, left in the same folder, has another key."""
        record = self.renders.get(f"{call}/{page.path}", {})
        return record if record.get("key") == page.key else {}


def draw(run: VerifiedRun, folder: Path) -> Drawings:
    try:
        from harness.views.renders import render_outputs
    except ImportError as error:
        raise InputError("--render needs the `render` extra of pinned-harness") from error
    browser, records = render_outputs(run, folder)
    drawings = Drawings(browser=browser, renders=records)
    write_whole(folder / _NAME, pretty(drawings), sync=False)
    return drawings


def drawn_before(folder: Path) -> Drawings:
    def is_there(image: object) -> bool:
        is_ours = re.fullmatch(r"renders/[\w-]+\.webp", str(image))
        return image is None or bool(is_ours and (folder / str(image)).is_file())

    with suppress(OSError, EvidenceError):
        found = decode(Drawings, (folder / _NAME).read_bytes(), _NAME)
        whole = {
            name: record
            for name, record in found.renders.items()
            if is_there(record.get("image")) and is_there(record.get("thumbnail"))
        }
        return Drawings(browser=found.browser, renders=whole)
    return Drawings()


def forget_others(folder: Path, drawings: Drawings, shown: Sequence[dict[str, Any]]) -> None:
    """So that the folder holds no picture of what its report lacks, such as a withheld output."""
    keys = {record["key"] for record in shown}
    kept = {name: record for name, record in drawings.renders.items() if record.get("key") in keys}
    if kept == drawings.renders:
        return
    write_whole(folder / _NAME, pretty(evolve(drawings, renders=kept)), sync=False)
    for record in (record for name, record in drawings.renders.items() if name not in kept):
        for image in filter(None, (record.get("image"), record.get("thumbnail"))):
            (folder / image).unlink(missing_ok=True)
