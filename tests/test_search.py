"""`search`, and the steps, questions and patches that `show` gives."""

import hashlib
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
