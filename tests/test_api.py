"""What `Project` offers a program beyond the main path: consent, callbacks and paths."""

import os
import re

import pytest

import harness
from manual import DOCS, blocks
from support import PLAN


@pytest.fixture(autouse=True)
def _the_shops_environment(shop, monkeypatch):
    monkeypatch.setattr(os, "environ", shop.env)


def code_of(method, *arguments, **options):
    with pytest.raises(harness.HarnessError) as raised:
        method(*arguments, **options)
    return raised.value.code


def test_confirm_sees_the_screen_and_a_refusal_signs_nothing(shop):
    asked, answers = [], iter([False, True])

    def confirm(question, screen):
        asked.append(dict(screen))
        return next(answers)

    project, frozen = harness.Project(shop.root, confirm=confirm), []
    assert code_of(project.run, PLAN, approve=True, on_frozen=frozen.append) == "declined"
    assert asked[0]["Lock"] == frozen[0].sha256
    assert not (shop.root / "plans/p.approval.json").exists()
    assert not shop.launches
    assert project.run(PLAN, approve=True).complete
    assert code_of(project.run, PLAN, approve=True, resume=True) == "approve-with-resume"


def test_with_nobody_to_ask_only_build_runs_a_set_up(shop):
    shop.plan(environments={"default": {"setup": ["true"]}})
    project = harness.Project(shop.root)
    assert code_of(project.freeze, PLAN) == "set-up-not-agreed"
    assert code_of(project.rehearse, PLAN) == "set-up-not-agreed"
    assert code_of(project.run, PLAN, approve=True) == "set-up-not-agreed"
    assert project.build(PLAN).built == 1
    assert project.freeze(PLAN).trials == 1


def test_commands_are_audited_in_the_projects_folder_and_verified_together(shop):
    project, printed, seen = harness.Project(shop.root), [], []
    command = harness.AuditedCommand(argv=["sh", "-c", "echo n: $(ls bin | wc -l)"], outputs=["a"])
    done = project.exec(command, on_output=lambda *chunk: printed.append(chunk))
    assert (done.state, done.metrics, len(done.warnings)) == ("success", {"n": 1}, 1)
    assert printed == [("stdout", b"n: 1\n")]
    assert project.exec(harness.AuditedCommand(argv=["no-such-program"])).state == "blocked"

    found = project.verify_all("runs", on_verified=lambda *told: seen.append(told))
    assert (found.ok, len(found.runs)) == (True, 2)
    assert seen == [(run, 2) for run in found.runs]
    assert code_of(project.verify, "runs") == "several-runs"
    assert code_of(project.verify_all, "runs", unsigned=True) == "unsigned-without-corpus"


@pytest.mark.parametrize("method", ["calls", "export", "report", "rescore", "verify", "verify_all"])
def test_a_misspelt_keyword_is_never_ignored(shop, method):
    with pytest.raises(TypeError, match="signer"):
        getattr(harness.Project(shop.root), method)("runs/r1", signer="theirs")


def test_a_path_may_start_at_the_home_folder(shop):
    project = harness.Project("~/../project", key="~/.config/harness/signing_key")
    assert project.signer().fingerprint == shop.key.fingerprint
    assert project.freeze(f"~/../project/{PLAN}").run_id == "r1"
    assert shop.cli("freeze", f"~/../project/{PLAN}", "--json").json["run_id"] == "r1"


def test_the_manual_names_every_method_and_its_examples_work(shop, monkeypatch):
    page = DOCS / "python.md"
    named = set(re.findall(r"`(\w+)", page.read_text()))
    assert {name for name in vars(harness.Project) if not name.startswith("_")} <= named
    monkeypatch.chdir(shop.root)
    monkeypatch.setattr("builtins.input", lambda _: "y")
    exec("\n".join(blocks("python", page)), {})
    assert shop.verify("example-01").report.status == "complete"
