"""A run played against the referee alone, from observations. No process is started."""

import json
from datetime import UTC, datetime, timedelta

from attrs import evolve
from msgspec import convert

from harness.base.digests import sha256
from harness.records.codec import encode, fields_of, plain
from harness.records.corpus import Case
from harness.records.lock import Lock
from harness.records.other_runs import Reuse, ReusedRun
from harness.records.rows import Call, Observation, Request
from harness.rules.referee import Referee
from harness.rules.reuse.matching import Earlier
from harness.rules.roles import matching_for
from harness.rules.run_files import RunFiles, StoredCopy
from harness.rules.trials import Trial, trial_of
from support import merged

BLOBS = {}
_ROLES = "trials outcome cost score flags files tally comparison stop text command reward turns"
_LOCK = {
    "run_id": "r",
    "kind": "study",
    "limits": {
        "calls": 999,
        "seconds": 999,
        "seconds_per_call": 60,
        "tokens": "unmetered",
        "usd": "unpriced",
    },
    "rules": {role: f"{role}-v1" for role in _ROLES.split()},
    "resubmission": "Try again.",
    "reads": "recorded",
    "context": "recorded",
    "goldens": [],
    "flags": {},
    "corpus_sha256": "0" * 64,
    "sources": {},
    "pins": [],
}
_ARM = {
    "instructions": "",
    "runtime": {"adapter": "external", "model": "m"},
    "launch": {"argv": [], "env": {}},
    "tools": {},
    "replica": False,
    **{key: [] for key in ("must_use", "loads", "own_files", "programs", "unseen")},
}
_NULL_IN_AN_ARM = ("runtime_sha256", "runtime_version", "provider", "artifact", "exposure")


def stored(data):
    BLOBS[sha256(data)] = data
    return sha256(data)


class Played:
    """`cases` are by id, or are a number of questions whose answer is "right"."""

    def __init__(self, lock=None, cases=1, reusing=None):
        if isinstance(cases, int):
            cases = {f"c{n}": {"expected": {"answer": "right"}} for n in range(1, cases + 1)}
        written = {"measure": None, "scratch": None} | merged(_LOCK, lock or {})
        written["arms"] = {
            name: dict.fromkeys(_NULL_IN_AN_ARM) | merged(_ARM, arm)
            for name, arm in written.get("arms", {"a": {}}).items()
        }
        written["prompts"] = {
            name: dict.fromkeys(written["arms"], stored(case.get("question", "?").encode()))
            for name, case in cases.items()
        }
        self.lock = convert(written, Lock)
        cases = {name: convert(case | {"id": name}, Case) for name, case in cases.items()}
        self.cases = cases
        if reusing:
            self.lock = evolve(self.lock, reuse=reusing.taken_by(self.lock, cases))
        self.referee = Referee(self.lock, RunFiles(self.lock, cases, lambda name: [BLOBS[name]]))
        self.rows, self.prompts = [], []

    def call(self, trial=None, requests=(), served_as=(), **seen):
        """Make one call, by default of the first trial that waits, and give its row."""
        referee, number = self.referee, len(self.rows) + 1
        trial = Trial(*trial) if trial else next(referee.trials.waiting())
        due = referee.trials.next_call(trial)
        if origin := referee.origin_of(trial):
            seen = plain(referee.reused.evidence(trial.arm, origin)) | seen
        self.prompts.append(referee.prompt(trial, due).decode())
        call = Call(
            call=number,
            **trial._asdict(),
            **due.place(),
            started=datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=number),
            origin=origin,
            elapsed=referee.totals.seconds,
            seconds_allowed=60,
            approval=1,
            rows_before=number - 1,
            prompt="0" * 64,
            served_as=tuple(served_as),
        )
        costs = referee.costs.new_call()
        for written in requests:
            request = convert({"call": number, "request": 1, "model": "m"} | written, Request)
            costs.of(request).post(request)
        ending = seen.get("ending", "finished")
        if isinstance(ending, str):
            seen["ending"] = {"cause": ending, "exit_code": 0}
        row = referee.assemble(call, convert(seen, Observation), costs, float)
        referee.enter(call, row)
        self.rows.append(row)
        return row

    def finish(self, by_arm):
        """Call every trial that is needed, each with the observation of its arm."""
        while trial := next(self.referee.trials.waiting(), None):
            self.call(trial, **by_arm[trial.arm])

    def report(self):
        return self.referee.report(self.lock.limits.budget, None)

    def as_parent(self):
        return {
            "run_id": self.lock.run_id,
            "seal": "0" * 64,
            "lock": stored(encode(self.lock)),
            "rows": stored(b"".join(encode(row) + b"\n" for row in self.rows)),
            "report": stored(encode(self.report())),
        }

    def taken_by(self, lock, cases):
        """What another lock reuses of this run."""
        pinned = ReusedRun(**self.as_parent(), corpus="0" * 64)
        earlier = Earlier(pinned, StoredCopy(self.lock, self.rows, self.report()), self.cases)
        return Reuse(runs=matching_for(lock, cases).of([earlier]).runs)

    def reused(self, written, cases):
        """A run that has yet to make its calls, and takes what it can from this one."""
        rules = {"reuse": "reuse-v1", "trials": "trials-v2"}
        rules |= {role: f"reused-{role}-v1" for role in ("outcome", "cost")}
        return Played(merged(written, {"rules": rules}), cases, reusing=self)

    def rescored(self, written, cases, changes=(), tally="replayed-tally-v1"):
        """A run that replays this one. `changes` has what each call is seen to do otherwise."""
        parent = self.as_parent()
        rules = {role: f"replayed-{role}-v1" for role in ("trials", "outcome", "cost")}
        rules["tally"] = tally
        again = Played(merged(written, {"parent": parent, "rules": rules}), cases)
        changes = iter(changes)
        for row in self.rows:
            seen = plain(fields_of(row, Observation))
            again.call(trial_of(row), **seen | next(changes, {}))
        return again


def stored_tree(texts):
    """A room or a scratch folder. A text such as "-> x" is a link to x."""
    tree = {"files": {}, "links": {}}
    for path, text in texts.items():
        if text.startswith("-> "):
            tree["links"][path] = text.removeprefix("-> ")
        else:
            tree["files"][path] = {"sha256": stored(text.encode()), "bytes": len(text.encode())}
    return stored(json.dumps(tree).encode())
