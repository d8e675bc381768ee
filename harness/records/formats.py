"""Reading a stored document of any format as today's record. It keeps its own `version`."""

from collections.abc import Iterable, Iterator
from typing import Any

from attrs import evolve

from harness.records.codec import decode, encode, version_of
from harness.records.fields import FORMAT
from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.rows import Row


def load_lock(data: bytes, where: str) -> Lock:
    if version_of(data) != 1:
        return decode(Lock, data, where)
    from harness.legacy.format1.upgrade import upgraded_lock

    return evolve(decode(Lock, encode(upgraded_lock(data, where)), where), version=1)


def load_rows(lines: Iterable[bytes], version: int, name: str) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        where = f"{name}: line {number}"
        if version == 1:
            from harness.legacy.format1.upgrade import upgraded_row

            yield evolve(decode(Row, encode(upgraded_row(line, where)), where), version=1)
        else:
            yield decode(Row, line, where)


def load_report(data: bytes, where: str) -> Report:
    if version_of(data) != 1:
        return decode(Report, data, where)
    document = decode(dict[str, Any], data, where) | {"version": FORMAT}
    return evolve(decode(Report, encode(document), where), version=1)
