"""Check the signatures, the seal, the chain and the totals of a run of format 2, by the steps
in the page on stored formats and with no code of the harness. The rules by which each row follows
from its evidence are not checked. Usage: python second_verifier.py RUN ALLOWED_SIGNERS"""

import base64
import hashlib
import json
import re
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

PAYLOAD_TYPE = "application/vnd.in-toto+json"
VERDICTS = "correct stale wrong refusal ungradable unfinished operational_failure"


class UnsoundError(Exception):
    pass


def need(condition, message):
    if not condition:
        raise ValueError(message)


@contextmanager
def stage(name):
    # A missing or malformed document is as unsound as a false one.
    try:
        yield
    except ValueError as error:
        raise UnsoundError(f"{name}: {error}") from error
    except (OSError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise UnsoundError(f"{name}: missing or malformed data ({error!r})") from error


def digest(data):
    return hashlib.sha256(data).hexdigest()


def load(path):
    return json.loads(path.read_bytes().decode())


def signed_by(key, signature, message):
    public = Ed25519PublicKey.from_public_bytes(base64.b64decode(key.split()[1])[-32:])
    with suppress(InvalidSignature):
        public.verify(base64.b64decode(signature["sig"]), message)
        return True
    return False


def statement(run, name, kind, keys):
    with stage(f"signature of {name}"):
        envelope = load(run / name)
        need(envelope["payloadType"] == PAYLOAD_TYPE, "wrong payload type")
        payload = base64.b64decode(envelope["payload"])
        message = f"DSSEv1 {len(PAYLOAD_TYPE)} {PAYLOAD_TYPE} {len(payload)} ".encode() + payload
        signed = any(signed_by(k, s, message) for k in keys for s in envelope["signatures"])
        need(signed, "not made by a trusted key")
        body = json.loads(payload.decode())
        need(body["predicateType"] == f"urn:pinned-harness:{kind}:v2", "wrong predicate type")
        subjects = {entry["name"]: entry["digest"]["sha256"] for entry in body["subject"]}
        need(len(subjects) == len(body["subject"]), "a subject comes twice")
    need(body["predicate"]["run_id"] == load(run / "lock.json")["run_id"], f"{name}: wrong run_id")
    return subjects, body["predicate"]


def statement_about(run, name, kind, keys, subject):
    subjects, predicate = statement(run, name, kind, keys)
    need(subjects == {subject: digest((run / subject).read_bytes())}, f"{name}: not of {subject}")
    return predicate


def check_seal(run, keys):
    sealed, _ = statement(run, "seal.json", "seal", keys)
    files = (path for path in run.rglob("*") if path.is_symlink() or not path.is_dir())
    present = {path.relative_to(run).as_posix() for path in files}
    withheld = {}
    if "withheld.json" in present:
        withheld = statement_about(run, "withheld.json", "withheld", keys, "seal.json")["blobs"]
    for name, expected in sealed.items():
        is_blob = name.startswith("blobs/")
        need(not is_blob or name == f"blobs/{expected}", f"{name} is not named by its digest")
        if name in present:
            need(not (run / name).is_symlink(), f"{name} is a link")
            need(digest((run / name).read_bytes()) == expected, f"{name} has changed")
        else:
            need(is_blob and expected in withheld, f"{name} is missing")
    allowed = {"seal.json", "withheld.json"} | ({"seal.tsr"} if "approval.tsr" in sealed else set())
    for name in sorted(present - sealed.keys() - allowed):
        base = Path(name).name
        need(base in (".DS_Store", "Thumbs.db") or base.startswith("._"), f"{name} is not sealed")
    return sealed


def check_approvals(run, keys, sealed):
    further = sum(bool(re.fullmatch(r"approval-\d+\.json", name)) for name in sealed)
    before = None
    for name in ["approval.json", *(f"approval-{n + 2}.json" for n in range(further))]:
        approval = statement_about(run, name, "approval", keys, "lock.json")
        need(approval["extends"] == before, f"{name} does not extend the approval before it")
        before = digest((run / name).read_bytes())
    return approval["limits"]


def journal(run, name):
    anchor = "approval.tsr" if (run / "approval.tsr").exists() else "approval.json"
    before = digest((run / anchor).read_bytes())
    *lines, rest = (run / name).read_bytes().split(b"\n")
    need(not rest, f"the last line of {name} is unfinished")
    entries = []
    for number, line in enumerate(lines, 1):
        entries.append(json.loads(line.decode()))
        need(entries[-1]["prev"] == before, f"{name} breaks at line {number}")
        before = digest(line)
    return entries


def same(name, stated, derived):
    need(stated == derived, f"{name} is {stated!r}, but should be {derived!r}")


def total(amounts):
    return None if None in amounts else sum(amounts)


def dollars(amounts):
    # Whole billionths add up exactly, in any order.
    return None if None in amounts else sum(round(usd * 10**9) for usd in amounts) / 10**9


def check_spent(spent, rows):
    def charged(field):
        return [row["charged"][field] for row in rows]

    same("spent.calls", spent["calls"], len(rows))
    same("spent.seconds", spent["seconds"], max((row["elapsed"] for row in rows), default=0))
    same("spent.tokens", spent["tokens"], total(charged("tokens")))
    same("spent.usd", spent["usd"], dollars(charged("usd")) if rows else None)
    unknown = spent["unknown"]
    same("spent.unknown.calls", unknown["calls"], sum(row["usage"] is None for row in rows))
    same("spent.unknown.tokens", unknown["tokens"], total(charged("assumed_tokens")))
    same("spent.unknown.usd", unknown["usd"], dollars(charged("assumed_usd")))


def spared_trials(lock, stop, rows):
    if stop is None:
        return 0
    teams = {case: tuple(team) for team in lock["teams"] for case in team}

    def unit(case, repeat):
        return teams.get(case, case), repeat if stop["scope"] == "suite" else None

    begun = {unit(row["case"], row["repeat"]) for row in rows}
    planned = (unit(case, n + 1) for case in lock["prompts"] for n in range(lock["repeats"]))
    return lock["steps"] * sum(one not in begun for one in planned)


def check_totals(lock, report, limits, calls, rows):
    numbers = list(range(1, len(calls) + 1))
    need([call["call"] for call in calls] == numbers, "the calls are not numbered from 1")
    need(sorted(row["call"] for row in rows) == numbers, "the calls do not have one row each")
    counted = [row for row in rows if row["counted"]]
    trials = {(row["case"], row["arm"], row["repeat"], row["step"]) for row in counted}
    need(len(trials) == len(counted), "a trial is counted twice")
    same("limits", report["limits"], limits)
    check_spent(report["spent"], rows)
    same("the list of arms", sorted(report["arms"]), sorted(lock["arms"]))
    expected = len(lock["prompts"]) * lock["repeats"] * lock["steps"]
    spared, partial = spared_trials(lock, report["early_stop"], rows), False
    for name, arm in report["arms"].items():
        verdicts = [row["verdict"] for row in counted if row["arm"] == name]
        same(f"arms.{name}.spared", arm.get("spared", 0), spared)
        same(f"arms.{name}.expected", arm["expected"], expected)
        same(f"arms.{name}.observed", arm["observed"], len(verdicts))
        same(f"arms.{name}.missing", arm["missing"], expected - len(verdicts) - spared)
        for verdict in VERDICTS.split():
            same(f"arms.{name}.{verdict}", arm[verdict], verdicts.count(verdict))
        partial = partial or arm["missing"] or arm["operational_failure"]
    for field in ("seconds", "tokens", "usd"):
        limit, used = limits[field], report["spent"][field]
        partial = partial or (isinstance(limit, int | float) and used is not None and used > limit)
    need(report["status"] in ("complete", "partial"), "the status is unknown")
    need(not partial or report["status"] == "partial", "the status should be partial")


def check(run_folder, keys):
    run = Path(run_folder)
    with stage("seal"):
        limits = check_approvals(run, keys, check_seal(run, keys))
    with stage("chain"):
        calls, _, rows = (journal(run, f"{name}.jsonl") for name in ("calls", "requests", "rows"))
    with stage("totals"):
        check_totals(load(run / "lock.json"), load(run / "report.json"), limits, calls, rows)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python second_verifier.py RUN ALLOWED_SIGNERS")
    try:
        with stage("signature"):
            signers = re.sub(r"(?m)^\s*#.*", "", Path(sys.argv[2]).read_text(encoding="utf-8"))
        check(sys.argv[1], re.findall(r"ssh-ed25519[ \t]+[A-Za-z0-9+/=]+", signers))
    except UnsoundError as error:
        print(error)
        sys.exit(1)
    print("ok")
