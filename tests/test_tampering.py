"""Changed runs, lies that are signed again, exports, and runs of other formats."""

import gzip
import json
import re
import shutil
import tarfile

import pytest

from forgery import failures, lie, setting, sign_again
from harness.integrity.keys import Key
from support import ANOTHER_HASH_SEED, PLAN, cases, shared


@pytest.fixture
def run(shop, serve):
    """A sealed study with a failure in it, and every kind of file."""
    shop.corpus(cases(3))
    shop.agent("""
        ask(sh("cat app/config.py")); open("out.txt", "w").write(f"{launch} me@example" + ".org")
        print("chat" + "ter", file=sys.stderr)
        answer(["8080", "80", "8080"][launch % 3 - 1]); sys.exit(launch == 3)
    """)
    keep = {"transcripts": True, "outputs": ["out.txt"]}
    provider = serve(lambda asked: asked.say("ok")).provider
    shop.plan(
        kind="study",
        keep=keep,
        flags={"one": "1"},
        provider=provider,
        limits={"calls": 3, "tokens": 99_000},
    )
    shop.run(expect=4)
    return shop.root / "runs/r1"


@pytest.mark.soak
def test_a_sweep_over_every_file_catches_every_change(shop, run):
    for path in [path for path in run.rglob("*") if path.is_file()]:
        name, data = path.relative_to(run).as_posix(), path.read_bytes()
        places = {0, len(data) // 3, len(data) // 2, len(data) - 1}
        if name == "seal.json":
            # No digest covers it, so each byte is tried. Only within the payload, which is signed
            # as one piece, will a sample do; an odd step meets each place of a base64 group.
            start, end = re.search(rb'"payload": ?"(.*?)"', data).span(1)
            inner = range(start + 8, end - 8)
            places = {*range(len(data))} - {*inner} | {*inner[::37]}
        flipped = (data[:p] + bytes([data[p] ^ 1]) + data[p + 1 :] for p in places)
        for changed in (*flipped, data[:-1], data[: len(data) // 2], data + b" ", b""):
            path.write_bytes(changed)
            found = failures(shop)
            assert found if name == "seal.json" else name in found["files"], (name, changed)
        path.unlink()
        assert name.removesuffix(".json") in str(failures(shop))
        path.write_bytes(data)
    for name in ("extra", "blobs/extra", ".hidden", "withheld.json"):
        (run / name).write_text("{}")
        assert name in failures(shop)["files"]
        (run / name).unlink()
    for name in (".DS_Store", "blobs/._x", "Thumbs.db"):
        (run / name).write_bytes(b"\0")
    assert not failures(shop)


def test_the_signer_must_be_trusted_from_outside_the_run(shop, run):
    (shop.root / "plans/allowed_signers").rename(shop.root / "mine")
    done = shop.cli("verify", run, "--json", expect=1).json
    assert shop.key.fingerprint in done["checks"][0]["detail"]
    assert [check["result"] for check in done["checks"]] == ["fail"] * 2 + ["pass"] * 8
    Key.create_if_missing(shop.folder / "other")
    shop.write("plans/allowed_signers", Key.load(shop.folder / "other").signer_line())
    assert "is not in" in failures(shop)["seal"]
    shop.cli("verify", run, "--signers", "mine")


def test_line_endings_changed_by_git_are_named_as_the_cause(shop, run):
    (run / "rows.jsonl").write_bytes((run / "rows.jsonl").read_bytes().replace(b"\n", b"\r\n"))
    assert ".gitattributes" in failures(shop)["files"]


def one_call_more(parts):
    parts["rows"][2] |= {"counted": False, "outcome": "interrupted", "cause": "signal"}
    parts["rows"][2]["ending"]["cause"] = "signal"
    again = {"call": 4, "attempt": 2, "elapsed": parts["rows"][2]["elapsed"]}
    parts["calls"].append(parts["calls"][2] | again | {"rows_before": 3})
    parts["rows"].append(parts["rows"][2] | again)


LIES = [
    (setting("rows|1|verdict", "correct"), "verdicts", "line 2: verdict"),
    (setting("rows|2|counted", False), "verdicts", "counted"),
    (setting("rows|2|outcome", "completed"), "verdicts", "outcome"),
    (setting("rows|0|ending|exit_code", 1), "verdicts", "outcome"),
    (setting("rows|1|flags|one", True), "verdicts", "flags"),
    (setting("rows|0|usage|input_tokens", 1), "limits", "usage"),
    (setting("rows|0|seconds", 1000.0), "limits", "seconds"),
    (setting("requests|0|tokens|input", 10**6), "limits", "forwarded past"),
    (one_call_more, "limits", "limit of 3 calls"),
    (setting("rows|0|reads|app/config.py|output_sha256", "0" * 64), "reads", "app/config.py"),
    (setting("rows|0|reads", {}), "reads", "supplied files"),
    (setting("rows|0|outputs|out.txt|sha256", "0" * 64), "files", "not sealed"),
    (setting("rows|0|verdict", "superb"), "schemas", "line 1"),
    (setting("rows|0|version", 3), "schemas", "upgrade pinned-harness"),
    (setting("report|spent|tokens", 1), "report", "spent.tokens"),
    (lambda parts: parts["report"]["arms"]["default"].pop("wrong"), "report", "wrong is missing"),
    (setting("rows|0|outputs|out.txt|unchanged", True), "verdicts", "outputs"),
    (setting("rows|0|tools_used", ["cat"]), "reads", "tool"),
    (setting("rows|0|grader_revision", "text-v99"), "schemas", "upgrade pinned-harness"),
    (setting("report|status", "complete"), "report", "status"),
    (setting("calls|0|prompt", "0" * 64), "trials", "pinned prompt"),
    (lambda parts: parts["rows"].pop(), "trials", "call 3 was launched, but has no row"),
    (lambda parts: (parts["rows"].pop(), parts["calls"].pop()), "limits", "no call 3"),
    (lambda parts: parts["rows"].append(parts["rows"][0]), "trials", "line 4"),
    (lambda parts: parts["rows"].reverse(), "trials", "line 1"),
    (
        lambda parts: [
            parts[n][0].update(started="2999-01-01T00:00:00Z") for n in ("calls", "rows")
        ],
        "approval",
        "expired",
    ),
]


def test_a_lie_that_is_signed_again_fails_its_own_check(shop, run):
    honest = shutil.copytree(run, shop.folder / "honest")
    lie(shop, run, lambda parts: None)
    assert not failures(shop)
    for change, check, said in LIES:
        shutil.copytree(honest, run, dirs_exist_ok=True)
        lie(shop, run, change)
        found = failures(shop)
        assert "seal" not in found
        assert said in found.get(check, ""), (said, found)


def test_a_row_from_another_run_breaks_the_chain(shop, run):
    shop.cli("freeze", PLAN, "--next")
    shop.run(expect=None)
    lie(shop, run, setting("rows|0", shop.rows("r2")[0]), mend_chain=False)
    assert "rows.jsonl: line 1" in failures(shop)["chain"]


def test_a_newer_seal_gets_a_clear_message(shop, run):
    sign_again(
        shop, run / "seal.json", lambda s: s.update(predicateType="urn:pinned-harness:seal:v3")
    )
    assert "upgrade pinned-harness" in failures(shop)["seal"]


def test_a_folder_of_runs_gets_a_line_for_each_and_a_deleted_run_is_noticed(shop):
    for name in ("r1", "r2", "r3"):
        shop.plan(run_id=name)
        shop.run()
    shutil.rmtree(shop.root / "runs/r3")
    (shop.root / "runs/r2/report.json").write_text("{}")
    for paths in (["runs/"], sorted(shop.root.glob("runs/*"))):
        done = shop.cli("verify", *paths, expect=1)
        assert [line.split()[:2] for line in done.out.splitlines()] == [
            ["ok", "r1:"],
            ["FAILED", "r2:"],
        ]
        assert "r3, whose folder is gone" in done.err


def test_an_export_is_reproducible_and_verifies_by_the_printed_command(shop, run):
    out = shop.folder / "out"
    done = shop.cli("export", run, "--out", out / "a.tar.gz", "--json")
    (run / "lock.json").touch()
    shop.cli("export", run, "--out", out / "b.tar.gz", env=ANOTHER_HASH_SEED)
    assert (out / "a.tar.gz").read_bytes() == (out / "b.tar.gz").read_bytes()
    assert "e-mail address" in done.err
    assert shop.key.fingerprint in done.json["fingerprints"][0]
    shop.cli(*done.json["command"].split()[1:], cwd=out)
    shop.cli("verify", "a.tar.gz", cwd=out, expect=1)
    (out / "a.tar.gz").write_bytes((out / "b.tar.gz").read_bytes()[:-3])
    assert "damaged" in shop.cli("verify", out / "a.tar.gz", expect=1).err
    assert "inside a run" in shop.cli("export", run, "--out", run / "x.tar.gz", expect=2).err


@pytest.mark.parametrize(
    ("kind", "text", "lost"),
    [
        ("transcripts", b"chatter", {"files"}),
        ("outputs", b"me@example.org", {"files", "verdicts"}),
        ("corpus", b"Which port?", {"files", "reads", "verdicts"}),
    ],
)
def test_what_is_withheld_is_gone_and_verify_says_what_it_could_not_check(
    shop, run, kind, text, lost
):
    shop.cli("export", run, "--withhold", kind)
    archive = shop.root / "reports/r1.tar.gz"
    assert text not in gzip.decompress(archive.read_bytes()).replace(b"status 1: chatter", b"")
    assert "--allow-withheld" in shop.cli("verify", archive, expect=1).out
    checks = shop.cli("verify", archive, "--allow-withheld", "--json").json["checks"]
    assert {check["name"] for check in checks if check["result"] == "not_checked"} == lost
    shop.cli("report", archive, "--allow-withheld")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"name": "../escaped"}, 1),
        ({"name": "runs/r/link", "type": tarfile.SYMTYPE, "linkname": ".."}, 1),
        ({"name": "runs/r/huge", "size": 8 * 10**9}, 2),
    ],
)
def test_an_archive_never_writes_outside_its_folder_or_past_its_limit(shop, fields, code):
    member = tarfile.TarInfo()
    for name, value in fields.items():
        setattr(member, name, value)
    (temporary := shop.folder / "tmp").mkdir()
    archive = shop.write("bad.tar.gz", gzip.compress(member.tobuf() + bytes(1024)))
    shop.cli("verify", archive, expect=code, env={"TMPDIR": str(temporary)})
    assert not list(temporary.iterdir())


OKF_RUNS = {
    "diagnostic-read-v1": "diagnostic_primary",
    "diagnostic-read-v2": "diagnostic_primary",
    "primary-live": "primary_realistic",
    "backfill-consumer-v2": "backfill_cases",
}


@pytest.mark.parametrize(("name", "corpus"), OKF_RUNS.items())
def test_the_go_harnesss_saved_reports_are_reproduced(shop, name, corpus):
    folder, corpus = shared(f"okf/runs/20260926-{name}"), shared(f"okf/corpus/{corpus}.json")
    report = shop.cli("verify", folder, "--corpus", corpus, "--unsigned", "--json").json["report"]
    assert json.dumps(report, separators=(",", ":")) == (folder / "report.json").read_text().strip()
    assert "no seal" in shop.cli("verify", folder, "--corpus", corpus, expect=1).out


def test_an_edited_verdict_in_a_go_run_fails(shop):
    for path in shared("okf/runs/20260926-backfill-consumer-v2").iterdir():
        shop.write(
            f"go/{path.name}",
            path.read_bytes().replace(b'"verdict":"wrong"', b'"verdict":"correct"'),
        )
    corpus = shared("okf/corpus/backfill_cases.json")
    assert (
        "line 2: verdict"
        in shop.cli("verify", "go", "--corpus", corpus, "--unsigned", expect=1).out
    )


def test_no_check_compares_a_sentence(shop, run):
    def reword(parts):
        parts["rows"][2]["reason"] = "in other words"
        parts["report"]["reasons"] = ["in other words"]

    lie(shop, run, reword)
    assert "1 failed trial" in shop.verify().report.reasons[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"text-v2"', b'"text-v99"'),
        (b'"external"', b'"next-agent"'),
        (b'"version": 2', b'"version": 3'),
        (b'"sample"', b'"tournament"'),
    ],
)
def test_a_lock_with_a_newer_rule_adapter_or_format_says_to_upgrade(shop, old, new):
    shop.run()
    run = shop.root / "runs/r1"
    for path in (run / "lock.json", shop.root / "plans/p.lock.json"):
        path.write_bytes(path.read_bytes().replace(old, new))
    lie(shop, run, lambda parts: None)
    # Verifying runs no adapter, so there only the approval of the changed lock fails.
    assert ("upgrade pinned-harness" in str(failures(shop))) == (old != b'"external"')
    assert "upgrade pinned-harness" in shop.cli("preflight", PLAN, expect=3).err


def test_verify_refuses_a_corpus_that_it_would_ignore(shop):
    shop.run()
    for flags in (["--regrade"], ["--unsigned"], []):
        assert (
            "harness rescore"
            in shop.cli("verify", "runs/r1", *flags, "--corpus", "gone.json", expect=2).err
        )
