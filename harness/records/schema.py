"""The shipped JSON Schemas. They are made from the records: run this module to write them."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from harness.records.codec import pretty
from harness.records.corpus import Case
from harness.records.lock import Lock, Tree
from harness.records.plan import Plan
from harness.records.project import ProjectFiles
from harness.records.report import Report
from harness.records.rows import Call, Request, Row, Series
from harness.records.statements import (
    Approval,
    Envelope,
    LedgerEntry,
    Review,
    Seal,
    Statement,
    Withheld,
)
from harness.records.trajectory import Trajectory

if TYPE_CHECKING:
    from jsonschema import ValidationError

FOLDER = Path(__file__).parent / "schemas"
WRITTEN_BY_PEOPLE: tuple[type, ...] = (Plan, Case)
STORED: tuple[type, ...] = (
    *(Lock, Call, Request, Row, Report, Tree, Series, Trajectory, LedgerEntry, ProjectFiles),
    *(Envelope, Statement, Approval, Seal, Withheld, Review),
)


def path_of(kind: type) -> Path:
    return FOLDER / f"{kind.__name__.lower()}.schema.json"


def derive(kind: type) -> dict[str, Any]:
    schema = msgspec.json.schema(kind)
    if kind not in STORED:
        for definition in schema["$defs"].values():
            definition["additionalProperties"] = False
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


@cache
def _schema(kind: type) -> Any:
    path = path_of(kind)
    return json.loads(path.read_bytes() if path.exists() else pretty(derive(kind)))


def violations(kind: type, document: object) -> Iterator["ValidationError"]:
    from jsonschema import Draft202012Validator  # slow to import, and a sound plan never needs it

    return Draft202012Validator(_schema(kind)).iter_errors(document)


if __name__ == "__main__":
    for record in (*WRITTEN_BY_PEOPLE, *STORED):
        path_of(record).write_bytes(pretty(derive(record)))
