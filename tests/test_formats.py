"""The stored formats: their schemas, and the runs that every release must still verify."""

import base64
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import EvidenceError, Project
from harness.records import schema
from harness.records.codec import decode
from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.rows import Call, Request, Row
from harness.records.statements import Approval, Envelope, Seal, Statement
from harness.trust.envelopes import pae
from support import ROOT, lines

PROJECTS = [ROOT, *sorted(ROOT.glob("tests/fixtures/format-*"))]
RUNS = [seal.parent for project in PROJECTS for seal in sorted(project.glob("runs/*/seal.json"))]
JOURNALS = {"calls": Call, "requests": Request, "rows": Row}


def test_there_are_runs_of_every_format_version():
    assert {run.parents[1] for run in RUNS} == {ROOT, ROOT / "tests/fixtures/format-1"}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_stored_run_verifies_fits_its_schemas_and_names_no_local_path(run):
    found = Project(run.parents[1]).verify(run)
    assert found.ok, found.failure
    documents = [
        (kind, line) for name, kind in JOURNALS.items() for line in lines(run / f"{name}.jsonl")
    ]
    documents += [
        (kind, json.loads((run / f"{kind.__name__.lower()}.json").read_bytes()))
        for kind in (Lock, Report)
    ]
    for kind in (Approval, Seal):
        envelope = json.loads((run / f"{kind.__name__.lower()}.json").read_bytes())
        statement = json.loads(base64.b64decode(envelope["payload"]))
        documents += [(Envelope, envelope), (Statement, statement), (kind, statement["predicate"])]
    assert not [
        error.message for kind, document in documents for error in schema.violations(kind, document)
    ]
    stored = b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())
    assert not re.search(rb"(?<![\w.}])/(?:home|root|tmp|work|Users)/", stored)


def test_every_stored_run_gives_a_report(shop):
    for project in PROJECTS:
        shop.cli("report", "runs", "--out", shop.folder / project.name, cwd=project)
        assert (shop.folder / project.name / "index.html").exists()


@pytest.mark.parametrize("kind", [*schema.WRITTEN_BY_PEOPLE, *schema.STORED])
def test_the_shipped_schema_is_that_of_its_record(kind):
    derived = json.loads(schema.pretty(schema.derive(kind)))
    assert json.loads(schema.path_of(kind).read_bytes()) == derived, "run `make schemas`"


@settings(max_examples=600)
@given(st.data())
def test_the_fast_path_for_lines_agrees_with_their_schemas(data):
    name = data.draw(st.sampled_from(sorted(JOURNALS)))
    stored = [
        line for run in RUNS if "fixtures" in run.parts for line in lines(run / f"{name}.jsonl")
    ]
    line = holder = stored[data.draw(st.integers(0, len(stored) - 1))]
    # JSON Schema takes a time's format as a note, where the fast path checks it.
    key = data.draw(st.sampled_from(sorted(set(holder) - {"started"})))
    while isinstance(holder[key], dict) and holder[key] and data.draw(st.booleans()):
        holder, key = holder[key], data.draw(st.sampled_from(sorted(holder[key])))
    holder[key] = data.draw(
        st.sampled_from(
            [..., None, False, -1, 0, 2, 0.5, 10**16, "", "x", "a" * 64, [], ["x"], {}, {"x": 1}]
        )
    )
    if holder[key] is ...:
        del holder[key]
    try:
        accepted = bool(decode(JOURNALS[name], json.dumps(line).encode(), name))
    except EvidenceError:
        accepted = False
    assert accepted == (next(schema.violations(JOURNALS[name], line), None) is None)


def test_the_signed_bytes_count_lengths_in_bytes():
    assert pae("text/é", "né".encode()) == "DSSEv1 7 text/é 3 né".encode()
