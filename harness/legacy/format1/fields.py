"""The field types of format 1, and its records to bytes and back."""

from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

import attrs
import msgspec
from msgspec import Meta

from harness.base.errors import EvidenceError

T = TypeVar("T")

Version = Literal[1]
Digest = Annotated[str, Meta(min_length=64, max_length=64)]
Text = Annotated[str, Meta(min_length=1)]
# Release one sealed sums that were too large for its own reader, so sums have no ceiling here.
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1, le=10**15)]
Amount = Annotated[float, Meta(ge=0)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Time = Annotated[datetime, Meta(tz=True)]


def fields_of(record: object, kind: type) -> dict[str, Any]:
    """The fields that a record has by way of its base class `kind`."""
    return {name: getattr(record, name) for name in field_names(kind)}


@cache
def field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in attrs.fields(kind))


def plain(record: Any) -> Any:
    """The record as JSON would hold it, with its fields in their declared order."""
    document = attrs.asdict(record) if attrs.has(type(record)) else record
    return msgspec.json.decode(msgspec.json.encode(document))


def decode(kind: type[T], data: bytes, where: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise EvidenceError(f"{where}: {error}") from error


def counted_noun(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
