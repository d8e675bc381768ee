"""From a repository to a sealed run."""

import io
import json
import re
import shutil
import tarfile

import pytest
import tomlkit

from harness import Project
from manual import DOCS, OPENAI, add_to_plan, blocks, example, follow, start_afresh
from repositories import Link, Repository, installing_pytest, offer_pytest_to_pip
from scripts import CLAUDE, CODEX, everything, on
from support import FEW_REPEATS, lines, merged, program, python_with_pytest, real_cli, replace_in
from unprivileged import without_user_namespaces

APP_PLAN = "plans/app.toml"
NOTHING = "nothing-imported"
ADD = "def add(a, b):\n    return a {} b\n"
TESTS = "from calc import add\n\ndef test_zero():\n    assert add(0, 0) == 0\n"
SUM = "\ndef test_sum():\n    assert add(1, 2) == 3\n"


@pytest.fixture(autouse=True)
def _few_repeats(shop):
    shop.constants |= FEW_REPEATS


def imported(shop, *options, expect=0):
    return shop.cli("import", "git", "../app", "--name", "app", "--json", *options, expect=expect)


def graders(shop):
    return [case["expected"]["grader"] for case in lines(shop.root / "corpus/app.jsonl")]


def edit_plan(shop, **changes):
    plan = tomlkit.parse((shop.root / APP_PLAN).read_text()).unwrap()
    shop.write(APP_PLAN, tomlkit.dumps(merged(plan, changes)))


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_the_manuals_study_of_a_guide_runs_as_it_is_shown(shop, serve, sandbox):
    program("bwrap")
    under = without_user_namespaces() if sandbox == "landlock" else ()
    page, guide = DOCS / "test-a-guide.md", "Look for a wrong sign first."
    app = Repository(shop)
    app.commit({"src/calc.py": ADD.format("-"), "tests/test_calc.py": TESTS, "logo.png": b"\0\xff"})
    app.commit({"src/calc.py": ADD.format("+"), "tests/test_calc.py": TESTS + SUM}, "Mend addition")

    def script(asked):
        mends = asked.run("sed -i 's/a - b/a + b/' src/calc.py && pytest", 30)
        works = asked.turn == 1 and guide in everything(asked)
        return asked.say(calls=[mends]) if works else asked.say("Done.")

    def edit(path):
        if path.name == "guide.md":
            path.write_text(guide)
        else:
            add_to_plan(path, *blocks("toml", page))
            replace_in(path, OPENAI, model.url)
            replace_in(path, "repeats = 3", "repeats = 2")

    model = serve(script)
    offer_pytest_to_pip(shop)
    start_afresh(shop, with_clis=True)
    said = follow(shop, example(page), edit, under)
    assert f"{sandbox}: only its room" in " ".join(said["run"].text.split())
    assert "the agent can run the tests" in said["rehearse"].out
    assert "Mend addition" in said["show"].out
    assert (shop.root / "reports/app-01/report.html").exists()
    shop.cli("verify", "reports/app-01.tar.gz")

    edit_plan(shop, run_id="claude", repeats=1, **on(CLAUDE, model))
    shop.run(plan=APP_PLAN, under=under)
    for run in ("app-01", "claude"):
        seen = {(row["arm"], row["verdict"], row["needs_review"]) for row in shop.rows(run)}
        assert seen == {("control", "wrong", False), ("treatment", "correct", False)}
    assert sum("1 passed" in everything(asked) for asked in model.asked) == 2 + 1
    shutil.rmtree(app.path)
    assert shop.check("claude", regrade=True).ok


def node_project(shop):
    program("npm")
    package = io.BytesIO()
    with tarfile.open(fileobj=package, mode="w:gz") as tar:
        about = {"name": "runner", "version": "1.0.0", "bin": {"run-tests": "run.sh"}}
        for name, text in (
            ("package.json", json.dumps(about)),
            ("run.sh", "#!/bin/sh\nnode --test"),
        ):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    about = {"scripts": {"test": "run-tests"}, "dependencies": {"runner": "file:runner.tgz"}}
    test = "require('node:assert').equal(require('../calc').add({0}, {0}), {0} + {0})\n"
    app = Repository(shop)
    app.commit(
        {
            "package.json": json.dumps(about),
            "runner.tgz": package.getvalue(),
            "calc.js": "exports.add = (a, b) => a - b\n",
            "test/zero.test.js": test.format(0),
        }
    )
    fix = {"calc.js": "exports.add = (a, b) => a + b\n", "test/sum.test.js": test.format(2)}
    app.commit(fix, "Mend addition")
    options = "--setup", "npm install --offline --no-audit", "--test", "npm test"
    return options, "sed -i 's/a - b/a + b/' calc.js && npm test", "pass 1"


def test_real_clis_are_right_with_the_fix_and_wrong_without_it(shop, serve):
    program("bwrap")
    options, mends, passes = node_project(shop)
    start_afresh(shop)
    assert len(imported(shop, "--last", "5", *options).json["cases"]) == 1
    edit_plan(shop, runtime={"executable": real_cli(CODEX)})
    done = shop.cli("rehearse", APP_PLAN, env={"PROVIDER_KEY": None})
    assert "the agent can run the tests" in done.out
    too_small, identical = re.findall("warning: (.*)", done.err)
    assert "cannot be shown with 1 case" in too_small
    assert identical == "the arms control and treatment are identical"

    def script(asked):
        works = asked.turn == 1 and "Do the work." in everything(asked)
        return asked.say(calls=[asked.run(mends, 30)]) if works else asked.say("Done.")

    model, arms = serve(script), {"control": None, "treatment": None}
    for cli in (CODEX, CLAUDE):
        arms[f"{cli} works"] = on(cli, model) | {"instructions": "Do the work."}
        arms[f"{cli} idles"] = on(cli, model)
    edit_plan(shop, arms=arms, comparison=None, repeats=1)
    shop.run(plan=APP_PLAN)
    for row in shop.rows("app-01"):
        assert row["verdict"] == ("correct" if row["arm"].endswith("works") else "wrong")
        assert (row["needs_review"], "stdout" in row["logs"]) == (False, True)
    assert sum(passes in everything(asked) for asked in model.asked) == 2
    arm = shop.lock("app")["arms"][f"{CLAUDE} works"]
    assert arm["runtime"]["isolation"] == "bubblewrap"
    shutil.rmtree(shop.folder / "app")
    assert shop.check("app-01", regrade=True).ok


def test_each_commit_is_kept_or_dropped_with_its_reason(shop):
    app, always_fails = Repository(shop), "def test_needs_windows():\n    assert False\n"
    first = app.commit({"calc.py": ADD.format("-"), "tests/test_calc.py": TESTS, "old.py": ""})
    only_tests = app.commit({"tests/test_windows.py": always_fails})
    fix = app.commit(
        {"calc.py": ADD.format("+"), "tests/test_calc.py": TESTS + SUM, "old.py": None},
        "Mend addition\n\nIt should return a + b.",
    )
    refactoring = app.commit({"new.py": "", "tests/test_more.py": "def test(): pass"})
    no_test = app.commit({"README.md": "Words."})
    feature = app.commit(
        {
            "lib/neg.py": "def neg(a): return -a",
            "neg.py": Link("lib/neg.py"),
            "tests/test_neg.py": "from neg import neg\ndef test(): assert neg(1) == -1",
            "tests/test_windows.py": None,
        },
        "Add neg",
    )
    options = "--setup", installing_pytest(), "--test", "pytest -x", "--input", "calc.py"
    commits = first, only_tests, fix, refactoring, no_test, "HEAD"
    done = imported(shop, "--fix", *commits, *options).json
    assert done["cases"] == [f"fix-{fix[:7]}", f"fix-{feature[:7]}"]
    assert {path.name for path in (shop.root / "corpus/app").iterdir()} == set(done["cases"])
    reasons = {first: "no parent", only_tests: "only tests", no_test: "no test"}
    reasons[refactoring] = "no test goes from failing to passing"
    assert {
        drop["source"]: reasons[drop["source"]] in drop["reason"] for drop in done["dropped"]
    } == dict.fromkeys(reasons, True)
    (warning,) = done["warnings"]
    assert re.search(rf"fix-{fix[:7]}/question.md may give .* a \+ b", warning)
    calc = ["tests.test_calc::test_sum", "tests.test_calc::test_zero"]
    assert [grader["must_pass"] for grader in graders(shop)] == [
        calc,
        ["tests.test_neg::test", *calc, "tests.test_more::test"],
    ]

    shop.write(f"corpus/app/fix-{fix[:7]}/question.md", "\ufeffMake 1 and 2 give 3.\r\n")
    shop.write("bin/agent", "#!/bin/sh\ntail -1; sed -i 's/a - b/a + b/' calc.py", executable=True)
    runtime = {"adapter": "command", "executable": "../bin/agent"}
    edit_plan(
        shop, runtime=runtime, provider={"key_env": None, "url": "http://127.0.0.1:1"}, repeats=1
    )
    shop.cli("rehearse", APP_PLAN)
    shop.run(plan=APP_PLAN)
    seen = {(row["answer"].strip(), row["verdict"]) for row in shop.rows("app-01")}
    assert seen == {("Make 1 and 2 give 3.", "correct"), ("Add neg", "wrong")}


@pytest.fixture
def app(shop):
    """Its tests are shell scripts."""
    made = Repository(shop)
    made.commit({"word": "old", "src/main.c": ""})
    made.commit({"word": "new", "src/main.c": "x", "tests/check.sh": "grep -q new word"}, "Renew")
    made.commit({"README.md": "Words.", "tests/data": ""})
    return made


def test_another_runner_is_judged_by_its_exit_status_or_by_the_report_that_it_writes(shop, app):
    imported(shop, "--last", "1", "--test", "sh tests/check.sh")
    assert graders(shop)[0].keys() == {"command", "files", "solution"}
    before = shop.stored_bytes()
    assert imported(shop, "--last", "1", "--test", "true", expect=2).json["code"] == "name-in-use"
    assert shop.stored_bytes() == before

    writes = (
        "sh tests/check.sh || F='<failure/>'; mkdir out; "
        "echo \"<testsuite><testcase name='a'>$F</testcase>"
        "<testcase name='b'/></testsuite>\" >out/r.xml"
    )
    shop.cli("import", "git", "../app", "--name", "xml", "--last", "1", "--test", writes)
    grader = lines(shop.root / "corpus/xml.jsonl")[0]["expected"]["grader"]
    assert (grader["fail_to_pass"], grader["must_pass"]) == (["a"], ["a", "b"])


def test_tests_that_do_not_turn_twice_over_are_dropped(shop, app):
    # With no sandbox, the runs of the tests share a file.
    shop.constants["sandbox.choosing._AUTOMATIC"] = ()
    count = shop.folder / "count"
    flaky = f"echo >> {count}; test $(wc -l < {count}) != 3 && sh tests/check.sh"
    assert "flaky" in imported(shop, "--last", "1", "--test", flaky, expect=2).err
    done = imported(shop, "--last", "1", "--test", flaky).json
    assert 'isolation = "process"' in done["warnings"][0]
    assert shop.problem("freeze", APP_PLAN) == "no-isolation"


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        (["--test", "true"], "fix-or-last", ""),
        (["--last", "1", "--test", "sh", "check.sh"], "stray-argument", "check.sh"),
        (["--fix", "nowhere", "--test", "true"], "bad-repository", "nowhere"),
        (["--last", "1", "--test", "sh 'a"], "bad-test-command", "sh 'a"),
        (["--last", "1", "--test", "true"], NOTHING, "pass without the fix"),
        (["--last", "1", "--test", "cat absent"], NOTHING, "absent: No such"),
        (["--last", "1", "--test", "no-such-runner"], NOTHING, "install it with --setup"),
        (["--last", "1", "--test", "sleep 60", "--seconds", "1"], NOTHING, "over 1 second\n"),
        (
            ["--last", "1", "--test", "true", "--setup", "echo no wheel; false"],
            NOTHING,
            "\nno wheel",
        ),
        (["--last", "1", "--test", "true", "--name", "../x"], "bad-name", "../x"),
        (["--last", "1", "--test", "true", "--agent", "cloud"], "unknown-agent", "cloud"),
    ],
)
def test_an_import_that_gives_no_case_says_why_and_writes_nothing(shop, app, options, code, said):
    before = sorted(shop.root.rglob("*"))
    done = imported(shop, *options, expect=2)
    assert done.json["code"] == code
    assert said in done.err
    assert sorted(shop.root.rglob("*")) == before


def test_a_merge_is_one_fix_and_a_submodule_can_be_left_out(shop, app, monkeypatch):
    app.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},theme")
    app.commit_staged()
    (app.path / "theme").mkdir()
    app.git("switch", "-qc", "topic")
    app.commit({"tests/check.sh": "grep -q newer word"})
    app.commit({"word": "newer"})
    app.git("switch", "-q", "main")
    app.git("merge", "-q", "--no-ff", "topic")
    said = imported(shop, "--fix", "main", "--test", "sh tests/check.sh", expect=2).err
    assert ("'theme' is a submodule" in said, "--without" in said) == (True, True)
    for name in ("XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(shop.folder / name))
    done = Project(shop.root, key=shop.key_path).import_git(
        "../app", name="app", fixes=["main"], test="sh tests/check.sh", without=["theme"]
    )
    assert done.cases == (f"fix-{app.git('rev-parse', 'main')[:7]}",)


def test_the_users_own_pytest_serves_with_no_set_up(shop):
    app = Repository(shop)
    app.commit({"calc.py": ADD.format("-"), "test_other.py": "def test(): assert False"})
    app.commit({"calc.py": ADD.format("+"), "test_calc.py": TESTS + SUM})
    imported(shop, "--last", "1", "--test", f"{python_with_pytest()} -m pytest")
    edit_plan(shop, runtime={"executable": real_cli(CODEX)})
    assert "only the grader has python" in shop.cli("rehearse", APP_PLAN).out


def test_a_late_rehearsal_passes_over_a_sound_case_only_while_it_is_unchanged(shop, app):
    shop.constants["tools.rehearse.cases._THOROUGH_SECONDS"] = -1
    imported(shop, "--last", "1", "--test", "sleep 0.1; sh tests/check.sh", "--setup", "true")
    edit_plan(shop, runtime={"adapter": "baseline", "install": None})
    assert "not tried again" in shop.cli("rehearse", APP_PLAN).out
    next(shop.root.glob("corpus/app/*/tests/tests/check.sh")).write_text("true")
    assert "the untouched room passes" in shop.cli("rehearse", APP_PLAN, expect=4).out
