"""Records to bytes and back. A reader skips stored fields that it does not know."""

from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import attrs
import msgspec
from attrs import frozen

from harness.base.errors import EvidenceError
from harness.records.fields import FORMAT

T = TypeVar("T")
UPGRADE = "upgrade pinned-harness"
_SCALARS = frozenset({str, int, float, bool, type(None)})


def encode(value: Any) -> bytes:
    """Compact JSON, with a record's fields in their declared order."""
    return msgspec.json.encode(in_order(value))


def in_order(value: Any) -> Any:
    """The value with each record as a dict in declared order, which msgspec alone would sort.

    It takes a third of the time of `attrs.asdict`.
    """
    kind: type = type(value)
    if kind is dict:
        pairs = value.items()
    elif kind is tuple or kind is list:
        return [inner if type(inner) in _SCALARS else in_order(inner) for inner in value]
    elif hasattr(kind, "__attrs_attrs__"):
        pairs = [(name, getattr(value, name)) for name in field_names(kind)]
    else:
        return value
    return {key: inner if type(inner) in _SCALARS else in_order(inner) for key, inner in pairs}


def pretty(record: object) -> bytes:
    return msgspec.json.format(encode(record), indent=2) + b"\n"


def plain(record: object) -> Any:
    """The record as JSON would hold it: dicts, lists, text and numbers."""
    return msgspec.json.decode(encode(record))


def without_defaults(value: Any) -> Any:
    """The value as JSON would hold it, with only the keys that a person would write."""
    if isinstance(value, dict):
        return {key: without_defaults(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(without_defaults, value))
    if not attrs.has(type(value)):
        return value
    stated = {}
    for field in attrs.fields(type(value)):
        default = field.default.factory() if hasattr(field.default, "factory") else field.default
        if getattr(value, field.name) != default:
            stated[field.name] = without_defaults(getattr(value, field.name))
    return stated


def fields_of(record: object, kind: type) -> dict[str, Any]:
    """The fields that a record has by way of its base class `kind`."""
    return {name: getattr(record, name) for name in field_names(kind)}


@cache
def field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in attrs.fields(kind))


@cache
def decoder(kind: type[T]) -> "msgspec.json.Decoder[T]":
    return msgspec.json.Decoder(kind)


def decode(kind: type[T], data: bytes, where: str) -> T:
    try:
        record: T = decoder(kind).decode(data)  # type: ignore[arg-type]
    except msgspec.ValidationError as error:
        refuse_newer(version_of(data), where)
        raise EvidenceError(
            f"{where}: {error}; if a newer release wrote it, {UPGRADE}", code="wrong-shape"
        ) from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise EvidenceError(f"{where}: {error}", code="not-json") from error
    return record


def refuse_newer(version: int | None, where: str) -> None:
    if problem := newer_version(version):
        raise EvidenceError(f"{where}: {problem}", code="newer-format")


def newer_version(version: object, newest: int = FORMAT) -> str | None:
    """The sentence that asks for an upgrade, if this version is too new to be read."""
    if isinstance(version, int) and version > newest:
        return (
            f"format version {version} is newer than this harness reads (version {newest}); "
            f"{UPGRADE}"
        )
    return None


@frozen
class _Versioned:
    version: int


def version_of(data: bytes) -> int | None:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(data, type=_Versioned).version
    return None
