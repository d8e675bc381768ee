"""`search`, and what `show` and a report say without a browser."""

import hashlib
import shutil
import subprocess

import pytest

from guided import FILES, call_of
from harness import Project
from support import CASE, program


def test_a_match_names_the_step_that_show_has_under_that_number(guided):
    matches = guided.cli("search", "runs/r1", "command not found", "--json").json["matches"]
    assert {one["arm"] for one in matches} == {"guided"}
    call, step = matches[0]["call"], matches[0]["step"]
    steps = guided.cli("show", "runs/r1", "--call", call, "--json").json["steps"]
    assert matches[0]["line"] == steps[step - 1]["output"]
    assert f"{step}. $ pytest -q" in guided.cli("show", "runs/r1", "--call", call).out
    found = Project(guided.root).search("runs/r1", "command not found")
    assert [(one.call, one.step) for one in found.matches] == [
        (one["call"], one["step"]) for one in matches
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["py.*found"], "No step matches."),
        (["py.*found", "--regex"], "Found 18 steps, in 18 calls."),
        (["^cat: ", "--regex"], "Found 2 steps, in 2 calls."),
        (["(["], "No step matches."),
        (["The agent"], "No step matches."),
    ],
)
def test_a_pattern_is_plain_text_unless_it_is_said_to_be_an_expression(guided, arguments, said):
    assert said in guided.cli("search", "runs/r1", *arguments).out


def test_a_bad_pattern_is_refused_and_calls_with_no_steps_are_counted(shop):
    shop.run()
    assert shop.problem("search", "runs/r1", "([", "--regex") == "bad-pattern"
    assert shop.problem("search", "runs/r1", " ") == "empty-pattern"
    assert "Not searched: 1 call with no steps" in shop.cli("search", "runs/r1", "cat").out


def test_the_question_of_every_call_is_the_prompt_that_its_journal_pinned(guided):
    project, later = Project(guided.root), 0
    for call in guided.journal("calls"):
        if call["case"] == "c7":
            question = project.show("runs/r1", call["call"]).question
            assert hashlib.sha256(question.encode()).hexdigest() == call["prompt"]
            later += "still broken" in question
    assert later == 4


def test_git_applies_a_patch_with_renames(guided, tmp_path):
    patch = Project(guided.root).show("runs/r1", call_of(guided, "c1", "plain")).patch
    for path, text in FILES.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    diff = "".join(file.diff for file in patch.files if not file.generated)
    subprocess.run([program("git"), "apply"], input=diff.encode(), cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        *("notes.md", "pkg", "tools.py", "unix.txt")
    ]
    assert (tmp_path / "unix.txt").read_bytes() == b"one\r\ntwo\r\n"


def test_only_caches_and_installed_files_count_as_generated(shop):
    source = ["pkg/http_cache/a.py", "lib/venv/b.py", "use_cache", "x.so/c.py", "disk_cache/d.py"]
    generated = [".mypy_cache/a", "env/pyvenv.cfg", "env/bin/tool", "a.egg-info/b", "pkg/a.pyc"]
    shop.corpus([CASE | {"expected": {"grader": {"command": ["true"]}}}])
    shop.agent(f"""
        for path in {source + generated!r}:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            open(path, "w").write(path)
        answer("done")
    """)
    shop.run()
    patch = Project(shop.root).show("runs/r1", 1).patch
    assert {file.path for file in patch.files if not file.generated} == set(source)
    assert (len(patch.files), patch.lines) == (10, 5)


def imported_table(shop, lines, *options, name="r1"):
    table = shop.write(f"{name}.csv", "\n".join(["case,arm,score,usd", *lines]) + "\n")
    shop.cli("import", "results", table, "--name", name, *options)
    return shop.cli("report", f"runs/{name}", "--json").json["runs"][0]


def test_a_summary_is_short_whatever_the_number_of_arms_and_the_length_of_the_question(shop):
    lines = [f"c{n},arm {arm} of many,{int(n <= arm % 3)},1" for n in range(4) for arm in range(60)]
    imported_table(shop, lines, "--description", "Why " * 500)
    summary = (shop.root / "reports/r1/SUMMARY.md").read_text()
    assert len(summary.split()) < 400
    assert len(shop.cli("report", "runs/r1").out.split()) < 400
    assert "more arms, of which" in summary
    assert (shop.root / "reports/r1/DETAILS.md").read_text().count("| may be as good |") == 59


def test_an_arm_with_few_results_does_not_lead_and_of_equals_the_cheaper_does(shop):
    lines = [f"c{n},lucky,{'' if n else 1},1" for n in range(10)]
    lines += [
        f"c{n},{arm},{n % 2},{usd}" for n in range(10) for arm, usd in [("dear", 2), ("cheap", 1)]
    ]
    reported = imported_table(shop, lines)
    positions = reported["statistics"]["leaderboard"]["arms"]
    assert [(arm, one["position"]) for arm, one in positions.items()] == [
        *(("cheap", "best"), ("dear", "close"), ("lucky", "unranked"))
    ]
    assert "cheap ties for first" in reported["answer"]


def test_an_index_of_the_users_own_is_left_alone_and_an_older_report_stays_listed(shop):
    own = shop.write("reports/index.html", "mine")
    for name in ("a", "b"):
        imported_table(shop, ["c,arm,1,"], name=name)
    assert own.read_text() == "mine"
    own.unlink()
    (shop.root / "reports/a/entry.json").unlink()
    shop.cli("report", "runs/b")
    assert '"a/report.html"' in own.read_text()
    shutil.rmtree(shop.root / "reports/a")
    shop.cli("report", "runs/b")
    assert "a/report.html" not in own.read_text()
