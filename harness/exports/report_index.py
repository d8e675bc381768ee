"""The index of a folder of reports. It is made from what each report leaves, and reads no run."""

from contextlib import suppress
from pathlib import Path

from harness.analysis.verified import VerifiedRun
from harness.base.disk import write_whole
from harness.base.errors import EvidenceError
from harness.exports import csv_rows
from harness.records.codec import decode, encode
from harness.views.renderers import as_html, as_markdown
from harness.views.report.index import Entry, index

_ENTRY, _ROWS, _PAGE = "entry.json", "rows.csv", "index.html"


def leave_entry(folder: Path, entry: Entry, run: VerifiedRun) -> None:
    write_whole(folder / _ROWS, csv_rows.as_csv([run], publish_private=False), sync=False)
    write_whole(folder / _ENTRY, encode(entry), sync=False)


def reports_in(folder: Path) -> list[Path]:
    return sorted(page.parent for page in folder.glob("*/report.html"))


def has_index(folder: Path) -> bool:
    """Whether the folder has an index of ours. Every release has written these two together."""
    return (folder / _PAGE).is_file() and (folder / "INDEX.md").is_file()


def write_index(folder: Path) -> Path:
    entries, tables, without_entry = {}, [], []
    for report in reports_in(folder):
        with suppress(OSError, EvidenceError):
            entry = decode(Entry, (report / _ENTRY).read_bytes(), _ENTRY)
            tables.append((report / _ROWS).read_bytes())
            entries[report.name] = entry
        if report.name not in entries:
            without_entry.append(report.name)
    write_whole(folder / _ROWS, csv_rows.joined(tables), sync=False)
    document = index(entries, without_entry, csv_rows.GLOSSARY)
    write_whole(folder / "INDEX.md", as_markdown(document).encode(), sync=False)
    write_whole(folder / _PAGE, as_html(document).encode(), sync=False)
    return folder / _PAGE
