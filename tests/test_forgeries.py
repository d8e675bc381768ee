"""One sealed run, changed in one way at a time, before both verifiers."""

import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from forgery import (
    SECOND_VERIFIER,
    codes,
    failures,
    lie,
    seal_a_study,
    second_opinion,
    setting,
    sign_again,
)
from harness.integrity.keys import Key
from support import Workshop, change_one_byte


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with closing(Workshop(tmp_path_factory.mktemp("forgeries"))) as workshop:
        seal_a_study(workshop)
        yield workshop


@pytest.fixture
def run(shop, tmp_path):
    return shutil.copytree(shop.root / "runs/r1", tmp_path / "r1")


def both(shop, run, signers=None):
    """What our verifier fails, and the stage at which the second one refuses the run."""
    signers = signers or shop.root / "plans/allowed_signers"
    return codes(shop, run, signers), second_opinion(run, signers)


def one_call_more(parts):
    parts["rows"][2] |= {"counted": False, "outcome": "interrupted", "cause": "signal"}
    parts["rows"][2]["ending"]["cause"] = "signal"
    again = {"call": 4, "attempt": 2, "elapsed": parts["rows"][2]["elapsed"]}
    parts["calls"].append(parts["calls"][2] | again | {"rows_before": 3})
    parts["rows"].append(parts["rows"][2] | again)


def launched_at(time):
    def change(parts):
        parts["calls"][0]["started"] = parts["rows"][0]["started"] = time

    return change


def without_the_last_call(parts):
    del parts["rows"][-1], parts["calls"][-1]


NO_DIGEST = "0" * 64
# Each lie; the check of ours that it fails, with the code; and the stage of the second verifier
# that it fails. That one applies no rule, so it sees only a lie that upsets a total or an approval.
LIES = {
    "a better verdict": (setting("rows|1|verdict", "correct"), "verdicts row-differs", "totals"),
    "a failure not counted": (setting("rows|2|counted", False), "verdicts row-differs", "totals"),
    "a failure completed": (setting("rows|2|outcome", "completed"), "verdicts row-differs", None),
    "a crash completed": (setting("rows|0|ending|exit_code", 1), "verdicts row-differs", None),
    "a flag raised": (setting("rows|1|flags|one", True), "verdicts row-differs", None),
    "less usage": (setting("rows|0|usage|input_tokens", 1), "limits row-differs", None),
    "seconds off the clock": (setting("rows|0|seconds", 1000.0), "limits off-the-clock", None),
    "a reserve past the limit": (
        setting("requests|0|tokens|input", 10**6),
        "limits forwarded-past-limit",
        None,
    ),
    "a call past the limit": (one_call_more, "limits launched-past-limit", "totals"),
    "a read of something else": (
        setting("rows|0|reads|app/config.py|output_sha256", NO_DIGEST),
        "reads read-not-shown",
        None,
    ),
    "no reads": (setting("rows|0|reads", {}), "reads reads-not-listed", None),
    "an unsealed output": (
        setting("rows|0|outputs|out.txt|sha256", NO_DIGEST),
        "files blob-not-sealed",
        None,
    ),
    "an unknown verdict": (setting("rows|0|verdict", "superb"), "schemas wrong-shape", "totals"),
    "a newer row": (setting("rows|0|version", 3), "schemas newer-format", None),
    "fewer tokens in all": (setting("report|spent|tokens", 1), "report report-differs", "totals"),
    "a figure left out": (
        lambda parts: parts["report"]["arms"]["default"].pop("wrong"),
        "report report-differs",
        "totals",
    ),
    "an output unchanged": (
        setting("rows|0|outputs|out.txt|unchanged", True),
        "verdicts row-differs",
        None,
    ),
    "a tool of no arm": (setting("rows|0|tools_used", ["cat"]), "reads unknown-tool", None),
    "a newer rule": (setting("rows|0|grader_revision", "text-v99"), "schemas unknown-rule", None),
    "a partial run complete": (
        setting("report|status", "complete"),
        "report report-differs",
        "totals",
    ),
    "another prompt": (setting("calls|0|prompt", NO_DIGEST), "trials another-prompt", None),
    "a row dropped": (lambda parts: parts["rows"].pop(), "trials launch-without-row", "totals"),
    "a call dropped": (without_the_last_call, "limits request-without-call", "totals"),
    "a row twice": (
        lambda parts: parts["rows"].append(parts["rows"][0]),
        "trials row-without-launch",
        "totals",
    ),
    "rows out of order": (lambda parts: parts["rows"].reverse(), "trials row-without-launch", None),
    "a launch after the expiry": (
        launched_at("2999-01-01T00:00:00Z"),
        "approval approval-lapsed",
        "approval",
    ),
    "a launch before the approval": (
        launched_at("2001-01-01T00:00:00Z"),
        "approval approval-lapsed",
        "approval",
    ),
    "an approval that is not there": (
        setting("calls|0|approval", 2),
        "approval unknown-approval",
        "approval",
    ),
    "a model's name not approved": (
        setting("calls|0|served_as", ["other"]),
        "approval names-not-approved",
        None,
    ),
    "a turn outside a team": (
        lambda parts: [parts[name][0].update(round=1) for name in ("calls", "rows")],
        "trials not-as-scheduled",
        None,
    ),
}


def test_signing_a_run_again_is_no_lie(shop, run):
    lie(shop, run, lambda parts: None)
    assert both(shop, run) == ({}, None)


@pytest.mark.parametrize("name", LIES)
def test_a_lie_that_is_signed_again_fails_its_own_check(shop, run, name):
    change, failure, stage = LIES[name]
    check, code = failure.split()
    lie(shop, run, change)
    ours, second = both(shop, run)
    assert (ours.get(check), second) == (code, stage)
    assert not ours.keys() & {"seal", "chain"}


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("a better verdict", "rows.jsonl: line 2: verdict"),
        ("a failure not counted", "line 3: counted"),
        ("a failure completed", "line 3: outcome"),
        ("a crash completed", "line 1: outcome"),
        ("a flag raised", "line 2: flags"),
        ("less usage", "line 1: usage"),
        ("an output unchanged", "line 1: outputs"),
        ("a call past the limit", "3 calls"),
        ("a read of something else", "app/config.py"),
        ("an unknown verdict", "rows.jsonl: line 1"),
        ("fewer tokens in all", "spent.tokens"),
        ("a figure left out", "arms.default.wrong"),
        ("a partial run complete", "report.json: status"),
        ("a row dropped", "call 3"),
        ("a call dropped", "call 3"),
        ("a row twice", "line 4"),
        ("rows out of order", "line 1"),
    ],
)
def test_a_failure_names_the_place_of_the_lie(shop, run, name, place):
    change, failure, _ = LIES[name]
    lie(shop, run, change)
    assert place in failures(shop, run)[failure.split()[0]]


def test_a_changed_or_added_file_is_caught(shop, run):
    (run / "extra").touch()
    assert both(shop, run) == ({"files": "files-differ"}, "seal")
    (run / "extra").unlink()
    change_one_byte(run / "project.json")
    assert both(shop, run) == ({"files": "files-differ"}, "seal")


def test_a_changed_seal_is_caught(shop, run):
    stranger = run.parent / "stranger"
    Key.create_if_missing(stranger)
    sign_again(shop, run / "seal.json", lambda statement: None, Key.load(stranger))
    assert both(shop, run) == ({"seal": "bad-signature"}, "signature")
    change_one_byte(run / "seal.json", 40)
    ours, second = both(shop, run)
    assert (list(ours), second) == (["seal"], "signature")


def test_a_changed_line_breaks_the_chain(shop, run):
    lie(shop, run, setting("rows|0|waited", 1), mend_chain=False)
    assert both(shop, run) == ({"chain": "broken-chain"}, "chain")


def test_line_endings_changed_by_git_are_named_as_the_cause(shop, run):
    (run / "rows.jsonl").write_bytes((run / "rows.jsonl").read_bytes().replace(b"\n", b"\r\n"))
    assert ".gitattributes" in failures(shop, run)["files"]


def test_a_newer_seal_asks_for_an_upgrade(shop, run):
    newer = {"predicateType": "urn:pinned-harness:seal:v3"}
    sign_again(shop, run / "seal.json", lambda statement: statement.update(newer))
    assert both(shop, run) == ({"seal": "newer-format"}, "signature")
    assert "upgrade pinned-harness" in failures(shop, run)["seal"]


def test_no_check_compares_a_sentence(shop, run):
    def reword(parts):
        parts["rows"][2]["reason"] = "in other words"
        parts["report"]["reasons"] = ["in other words"]

    lie(shop, run, reword)
    assert "1 failed trial" in shop.verify(run).report.reasons[0]


@pytest.mark.parametrize(
    ("options", "refused", "stage"),
    [
        (['namespaces="approve, seal"'], [], None),
        (['namespaces="approve"', "namespaces=seal"], [], None),
        (['namespaces="approve"'], ["seal"], "role"),
        (['namespaces="s*,review"'], ["approval"], "role"),
        (['NAMESPACES="*,!seal"'], ["seal"], "role"),
        (['valid-after="20010101",valid-before="299901011200Z"'], [], None),
        (['valid-before="20010101Z"'], ["seal", "approval"], "role"),
        (['valid-after="29990101"'], ["seal", "approval"], "role"),
        # A role and its dates must stand on the same line.
        (["namespaces=approve", 'namespaces=seal,valid-before="20010101"'], ["seal"], "role"),
        (["cert-authority"], ["seal", "approval"], "signature"),
    ],
)
def test_a_key_counts_only_in_its_roles_and_between_its_dates(shop, run, options, refused, stage):
    key = shop.key.signer_line().partition(" ")[2]
    listed = ["# Ours.", "git ssh-rsa AAAA", *(f'"a name" {one} {key} remark' for one in options)]
    signers = run.parent / "signers"
    signers.write_text("\n".join(listed))
    assert both(shop, run, signers) == (dict.fromkeys(refused, "untrusted-signer"), stage)


def test_both_refuse_an_option_that_they_do_not_know(shop, run):
    signers = run.parent / "signers"
    signers.write_text(shop.key.signer_line().replace(" ", " only-on-fridays ", 1))
    assert shop.problem("verify", run, "--signers", signers) == "bad-signers-line"
    assert second_opinion(run, signers) == "signers"


def test_the_trusted_keys_may_be_named_from_the_home_folder(shop, run):
    shutil.copy(shop.root / "plans/allowed_signers", shop.home / "signers")
    assert shop.cli("verify", run, "--signers", "~/signers", "--json").json["ok"]


def test_the_second_verifier_is_a_program_that_needs_nothing_of_ours(shop, run):
    without_us = "import runpy, sys; sys.modules['harness'] = None; del sys.argv[0]; "
    command = [sys.executable, "-c", f"{without_us}runpy.run_path(sys.argv[0], {{}}, '__main__')"]

    def started():
        files = SECOND_VERIFIER, run, shop.root / "plans/allowed_signers"
        done = subprocess.run([*command, *files], capture_output=True, text=True, check=False)
        return done.returncode, done.stdout

    assert started() == (0, "ok\n")
    (run / "extra").touch()
    assert started() == (1, "seal: extra is not sealed\n")
