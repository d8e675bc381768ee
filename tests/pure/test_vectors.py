"""Every revision gives the outputs that tests/vectors/ pins. Its README explains the files."""

import json
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest
import yaml
from msgspec import convert

from harness.base import ceilings
from harness.base.digests import sha256_json
from harness.base.errors import EvidenceError
from harness.records.codec import plain
from harness.records.corpus import Case, Expected
from harness.records.plan import Comparison
from harness.records.rows import Observation
from harness.rules.grades import Grade, Work
from harness.rules.patterns import Searches
from harness.rules.revisions import REVISIONS, class_named
from harness.rules.runs.comparison import Conclusion, Side
from harness.rules.trials import Trial
from played import BLOBS, Played, stored, stored_tree
from support import ROOT, merged

# What each tagged value was written as, so that an output can show it in place of its digest.
WRITTEN = {}


class Loader(yaml.CSafeLoader):
    pass


def tag(name, store):
    def construct(loader, node):
        if isinstance(node, yaml.ScalarNode):
            value = loader.construct_scalar(node)
        else:
            value = loader.construct_mapping(node, deep=True)
        digest = store(value)
        WRITTEN[digest] = value
        return {"sha256": digest, "bytes": len(value)} if name == "!kept" else digest

    Loader.add_constructor(name, construct)


tag("!text", lambda text: stored(text.encode()))
tag("!kept", lambda text: stored(text.encode()))
tag("!json", lambda value: stored(json.dumps(value).encode()))
tag("!tree", stored_tree)


def rule_class(name):
    kind, _ = REVISIONS[name]
    return class_named(name, kind)


def graded(name, given):
    rule, expected = rule_class(name)(), convert(given.get("expected", {}), Expected)
    keys = given.keys() & {"answer", "answer_cut", "grading", "patch"}
    seen = {"ending": {"cause": "finished"}} | {key: given[key] for key in keys}
    if "grading" in seen:
        usual = {"exit_code": None, "seconds": 1, "output": {"sha256": "0" * 64, "bytes": 0}}
        seen["grading"] = usual | seen["grading"]

    def work():
        return Work(
            convert(seen, Observation),
            "Why?",
            expected,
            given.get("as_json", False),
            "Be fair.",
            Searches(60),
            BLOBS.__getitem__,
            given.get("has_repository", False),
        )

    found = {}
    if "judgement" in given and (question := rule.question_for_judge(work())):
        found["asked"] = sha256_json(question)[:12]
        seen["judgement"] = {"asked": sha256_json(question), "model": "m"} | given["judgement"]
    grade = rule.grade(work())._replace(why=None, example=None)._asdict()
    found |= {key: value for key, value in grade.items() if value != Grade("")._asdict()[key]}
    if (grading := work().seen.grading) and rule.own_failure(
        grading, expected.reward_part, is_sound=expected.grader.has_solution
    ):
        found["own_failure"] = True
    if given.get("traits"):
        found["needs_each_test"] = rule.needs_each_test
        found["counts_unfinished_work"] = rule.counts_unfinished_work
    return found


def read(name, given):
    return rule_class(name)().forms(given["text"])


def measured(name, given):
    return rule_class(name)().last_values(given["log"].encode())


def listed(name, given):
    grader = {"command": ["test"], "must_pass": given["must_pass"], "must_pass_file": "file"}
    case = convert({"id": "a", "expected": {"grader": grader}}, Case)
    try:
        filled = rule_class(name)(lambda _: given["file"].encode()).filled_in(case)
    except ValueError:
        return "refused"
    return list(filled.grader.must_pass)


def compared(name, given):
    """Each pair is [how many, the control's value, the treatment's]. A range is unknown."""
    plans, sides = [], []
    for one in given["comparisons"]:
        plans.append(convert({"control": "a", "treatment": "b"} | one.get("plan", {}), Comparison))
        pairs = [values for count, *values in one["pairs"] for _ in range(count)]
        ranges = np.array([[np.broadcast_to(side, 2) for side in pair] for pair in pairs], float)
        sides.append([Side(*ranges[:, arm].T, ranges[:, arm, 0]) for arm in (0, 1)])
    rule = rule_class(name)(
        plans, anytime=given.get("anytime", False), format_1=given.get("format_1", False)
    )
    sums = [one.terms(*own).sum(axis=0) for one, own in zip(rule.each, sides, strict=True)]
    return [
        {
            "conclusion": Conclusion(found).word,
            "level": round(float(level), 4),
            "met": bool(one.is_met(found)),
            "interval": [round(end, 4) for end in one.interval(*own, float(level))],
        }
        for one, own, found, level in zip(rule.each, sides, *rule.conclude(sums), strict=True)
    ]


def run_of(name, given):
    role = name.rpartition("-")[0].rpartition("-")[2]
    lock, cases = given.get("lock", {}), given.get("cases", 1)
    if not given.keys() & {"rescored", "reused"}:
        lock = merged(lock, {"rules": {role: name}})
    run = Played(lock, cases)
    with patch.object(ceilings, "PATTERN_SECONDS", given.get("pattern_seconds", 60)):
        for seen in given.get("calls", ()):
            run.call(**seen)
    if "then" in given:
        run.finish(given["then"])
    if (again := given.get("rescored")) is not None:
        tally = name if name.startswith("replayed-tally") else "replayed-tally-v1"
        lock = merged(lock, again.get("lock", {}))
        run = run.rescored(lock, again.get("cases", cases), again.get("calls", ()), tally)
    if (later := given.get("reused")) is not None:
        run = run.reused(merged(lock, later.get("lock", {})), later.get("cases", cases))
        for seen in later.get("calls", ()):
            run.call(**seen)
        run.finish({arm: {} for arm in run.lock.arms})
    return run


def played(name, given):
    run, found = run_of(name, given), {}
    if "rows" in given:
        rows = (
            plain(row) | {"prompt": prompt}
            for row, prompt in zip(run.rows, run.prompts, strict=True)
        )
        found["rows"] = [[at(row, path) for path in given["rows"]] for row in rows]
    if "report" in given:
        found["report"] = {path: at(plain(run.report()), path) for path in given["report"]}
    if given.get("waiting"):
        found["waiting"] = [" ".join(map(str, trial)) for trial in run.referee.trials.waiting()]
        found["calls_needed"] = run.referee.calls_needed()
    if given.get("fixed_order"):
        order = run.referee.trials.fixed_order()
        found["fixed_order"] = order and [" ".join(map(str, trial)) for trial in order]
    if "is_due" in given:
        calls = (run.referee.trials.next_call(Trial(*trial)) for trial in given["is_due"])
        found["is_due"] = [due is not None for due in calls]
    if given.get("figures"):
        found["figures"] = " ".join(
            ".".join(path) for path in run.referee.tally.figures(run.report())
        )
    return found


def at(document, path):
    """The value at a dotted path, with what was written in place of each digest."""
    for key in path.split("."):
        document = None if document is None else document[key]
    return WRITTEN.get(document, document) if isinstance(document, str) else document


APPLY = {
    "grade": graded,
    "read": read,
    "metrics": measured,
    "listed": listed,
    "compare": compared,
    "run": played,
}


class Vector(NamedTuple):
    revision: str
    kind: str
    given: dict
    label: str

    def output(self):
        try:
            return json.loads(json.dumps(APPLY[self.kind](self.revision, self.given)))
        except EvidenceError:
            return "refused"


def vectors():
    for path in sorted(ROOT.glob("tests/vectors/*.yaml")):
        file = yaml.load(path.read_bytes(), Loader)
        for number, vector in enumerate(file["vectors"], 1):
            for name in file["revisions"]:
                given = file.get("usual", {}) | vector
                yield Vector(name, file["kind"], given, f"{path.name}, vector {number}")


VECTORS = list(vectors())


@pytest.mark.parametrize("name", REVISIONS)
def test_a_revision_has_vectors_and_gives_their_outputs(name):
    own = [vector for vector in VECTORS if vector.revision == name]
    assert own, f"pin the meaning of {name} in tests/vectors/"
    for vector in own:
        assert vector.output() == vector.given.get(name, vector.given["gives"]), vector.label


def test_no_revision_that_has_vectors_has_left_the_table():
    assert {vector.revision for vector in VECTORS} <= REVISIONS.keys()
