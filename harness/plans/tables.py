"""Reading the records of a data set: JSON, JSON Lines, CSV, TSV or Parquet, gzipped or not."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any, NamedTuple

from harness.base import ceilings
from harness.base.errors import InputError
from harness.base.paths import as_text
from harness.base.words import suggestion
from harness.plans.written import json_documents, refuse_deep

# Finding the records of a JSON file that holds them under a key.


_AN_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\{")


def path_to_records(data: bytes, name: str, stated: str | None) -> tuple[str, ...]:
    """The keys that lead to the records. There are none if the file is itself the records."""
    wrapper = _lone_object(data, name)
    if stated is None and (wrapper is None or _is_one_record(wrapper, name)):
        return ()
    if wrapper is None:
        raise InputError(f"{name}: it is not one JSON object, so remove corpus.records")
    refuse_deep(wrapper, name)
    lists = {".".join(path): path for path in _lists_of_objects(wrapper)}
    if stated is not None and stated not in lists:
        mend = suggestion(stated, lists) if lists else "remove corpus.records"
        raise InputError(f"{name}: it has no list of records under {stated!r}; {mend}")
    if stated is None and len(lists) > 1:
        raise InputError(
            f"{name}: it has lists of records under {' and '.join(map(repr, list(lists)[:10]))}; "
            "name one in corpus.records"
        )
    return lists[stated] if stated else next(iter(lists.values()), ())


def held_under(documents: Iterator[Any], path: Sequence[str]) -> Iterator[Any]:
    return iter(reduce(getitem, path, next(documents))) if path else documents


def _lone_object(data: bytes, name: str) -> dict[str, Any] | None:
    if not _AN_OBJECT.match(data) or re.search(rb"\}\s*+\n\{", data):  # the latter is JSON Lines
        return None
    first, *others = islice(json_documents(as_text(data, name), name), 2)
    return None if others else dict(first)


def _is_one_record(document: dict[str, Any], name: str) -> bool:
    is_a_line = name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    return is_a_line or bool(document.keys() & {"question", "question_file", "expected"})


def _lists_of_objects(holder: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, value in holder.items():
        if isinstance(value, dict):
            yield from ((key, *path) for path in _lists_of_objects(value))
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            yield (key,)


_DELIMITERS = (",", ";", "\t")
# Excel's way to state the delimiter, on a line before the header.
_STATED_DELIMITER = re.compile(r'"?sep=(.)"?\n')
_HEADER = re.compile(r'(?:"[^"]*"|[^\n])*')
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Record(NamedTuple):
    """`place` names it for a person."""

    place: str
    columns: dict[str, Any]
    # It comes from a table with semicolons, which spreadsheets write where 3,5 is three and a half.
    has_decimal_commas: bool = False


class _SpeltNumber(float):
    """Counts as a number, and is shown as the file spells it."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __repr__(self) -> str:
        return self._spelling


def suffix_of(name: str) -> str:
    return name.lower().removesuffix(".gz").rpartition(".")[2]


def is_table(name: str) -> bool:
    """Whether the file's records could never be cases as they stand."""
    return suffix_of(name) in ("csv", "tsv", "parquet")


def unzipped(raw: bytes, name: str) -> bytes:
    if raw.startswith(_WORKBOOKS):
        raise InputError(f"{name}: this is a workbook or a zip archive; save it as CSV (UTF-8)")
    if not raw.startswith(b"\x1f\x8b"):
        return raw
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(ceilings.CORPUS_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: the gzip file is damaged ({error}); fetch it again") from error
    _refuse_large(len(data), name)
    return data


def read_records(data: bytes, name: str, path: Sequence[str] = ()) -> Iterator[Record]:
    """Numbered from 1. A record with nothing in it is left out, and takes no number.

    `path` has the keys under which a JSON file holds them.
    """
    if suffix_of(name) == "parquet":
        found = _parquet(data, name)
    elif is_table(name):
        found = _delimited(as_text(data, name), name)
    else:
        found = _json(as_text(data, name), name, path)
    filled = (one for one in found if any(v not in (None, "") for v in one.columns.values()))
    for number, record in enumerate(filled, 1):
        yield record._replace(place=f"record {number}{record.place}")


def _refuse_large(size: int, name: str) -> None:
    if size > ceilings.CORPUS_BYTES:
        raise InputError(
            f"{name}: unpacks to over the limit of {ceilings.CORPUS_BYTES // ceilings.MB} MB; "
            "split it"
        )


def _json(text: str, name: str, path: Sequence[str]) -> Iterator[Record]:
    documents = json_documents(text, name, parse_float=_SpeltNumber)
    for number, value in enumerate(held_under(documents, path), 1):
        if not isinstance(value, dict):
            raise InputError(f"{name}: record {number} is no object with named columns; mend it")
        yield Record("", value)


def _parquet(data: bytes, name: str) -> Iterator[Record]:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise InputError(f"{name}: Parquet needs the `parquet` extra of pinned-harness") from error
    try:
        file, size = pyarrow.parquet.ParquetFile(io.BytesIO(data)), 0
        for batch in file.iter_batches(batch_size=256):
            _refuse_large(size := size + batch.nbytes, name)
            for columns in batch.to_pylist():
                # pandas writes an empty cell as NaN, the one value that differs from itself.
                yield Record("", {k: v if v == v else None for k, v in columns.items()})
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{name}: not a readable Parquet file ({error})") from error


def _delimited(text: str, name: str) -> Iterator[Record]:
    header: list[str] = []
    text = re.sub(r"\r\n?", "\n", text)
    stated = _STATED_DELIMITER.match(text)
    text = text[stated.end() - 1 :] if stated else text
    delimiter = stated[1] if stated else _delimiter(text, name)
    for line, cells in _lines_of_cells(text, delimiter, name):
        if not header:
            header = [cell.strip() for cell in cells]
            if twice := next((h for h in header if h and header.count(h) > 1), None):
                raise InputError(f"{name}: two columns are named {twice!r}; rename one")
        elif any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{name}: line {line} has {len(cells)} cells, but the header has {len(header)}; "
                "put quotes around a cell that holds the delimiter"
            )
        else:
            padded = [*cells, *[""] * (len(header) - len(cells))]
            columns = {h: c for h, c in zip(header, padded, strict=False) if h}
            yield Record(f" (line {line})", columns, has_decimal_commas=delimiter == ";")


def _lines_of_cells(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something, with the line on which it starts."""
    csv.field_size_limit(ceilings.CORPUS_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}: the row at line {line} has a quote that is not closed, or text after a "
            f'closing quote ({error}); write a quote inside a quoted cell as ""'
        ) from error


def _delimiter(text: str, name: str) -> str:
    """Spreadsheets write semicolons where the comma is the decimal mark."""
    if suffix_of(name) == "tsv":
        return "\t"
    header = _HEADER.match(text.lstrip(" \n,;\t"))
    unquoted = re.sub(r'"[^"]*"', "", header[0] if header else "")
    most, next_most, _ = sorted(_DELIMITERS, key=unquoted.count, reverse=True)
    if unquoted.count(most) == unquoted.count(next_most) > 0:
        raise InputError(
            f"{name}: the header holds both {most!r} and {next_most!r}, so the delimiter is "
            f"unclear; add a first line such as sep={next_most}"
        )
    return most
