"""The grader sees what the agent left, and so does whoever is given the stored room."""

import json
import os
import shutil

import pytest

from support import PLAN, PYTHON, program


def task(shop, work, check, files=(), **grader):
    """The agent runs the shell's `work`, and the grader its `check`."""
    expected = {"grader": {"command": ["sh", "-ec", check], **grader}}
    shop.corpus([{"id": "c", "question": "Do it.", "files": list(files), "expected": expected}])
    shop.agent(f"subprocess.run(['sh', '-ec', {work!r}], stdout=2, check=True); answer('done')")


def inline(**files):
    return [{"path": name.replace("_", "."), "content": text} for name, text in files.items()]


def verdict_now_and_later(shop, **plan):
    """Of the first grade. A later one, from the stored room, must agree with it."""
    shop.plan(**plan)
    shop.run()
    assert shop.check(regrade=True).checks[8].result == "pass"
    return shop.rows()[-1]["verdict"]


MAKEFILE = inline(Makefile="out: in\n\tcp in out\n")
RUN_F = f"{PYTHON} -c 'import f; assert f.x == 2'"
LEFT = {
    "a mode": ("touch key; chmod 600 key", 'test "$(stat -c %a key)" = 600'),
    "a folder's mode": ("mkdir -p d/e; chmod 700 d", 'test "$(stat -c %a d)" = 700; test -d d/e'),
    "a link": ("mkdir v2; ln -s v2 current", 'test "$(readlink current)" = v2; test -d current'),
    "an absolute link": ('touch x; ln -s "$PWD/x" y', "test y -ef x"),
    "a dangling link": ("ln -s /no/such/place y", "test -L y"),
    "an old time": ("touch new; touch -d 2001-01-01 old", 'test "$(date -r old +%Y)" = 2001'),
    "a virtual environment": (
        f"{PYTHON} -m venv --without-pip .venv; "
        'printf "#!$PWD/.venv/bin/python\\nimport sys; print(sys.prefix)" > .venv/bin/where; '
        "chmod +x .venv/bin/where",
        'test "$(.venv/bin/where)" = "$PWD/.venv"',
    ),
    "a fix after make": ("echo 1 > in; make; sleep .02; echo 2 > in", "make; grep 2 out"),
    "a fix after Python ran": (f"echo x=1 > f.py; {PYTHON} -c 'import f'; echo x=2 > f.py", RUN_F),
    "swapped folders": ("mv a c; mv b a; mv c b", "grep 2 a/f; grep 1 b/f"),
    "an edit that keeps size and time": (
        "cp -p a/f t; echo 3 > a/f; touch -r t a/f",
        "grep 3 a/f",
    ),
}
FILES = [*MAKEFILE, {"path": "a/f", "content": "1\n"}, {"path": "b/f", "content": "2\n"}]


@pytest.mark.parametrize("left", LEFT)
def test_what_passes_in_the_room_is_correct(shop, left):
    program("make")
    task(shop, *LEFT[left], FILES)
    assert verdict_now_and_later(shop) == "correct"


@pytest.mark.parametrize("left", ["an absolute link", "a virtual environment"])
def test_it_is_the_same_under_isolation(shop, left):
    program("bwrap")
    work, check = LEFT[left]
    task(shop, work.replace(PYTHON, "/usr/bin/python3"), check)
    assert verdict_now_and_later(shop, runtime={"isolation": "bubblewrap"}) == "correct"


@pytest.mark.parametrize(
    ("work", "check"),
    [
        ("echo 2 > in; make; sleep .02; echo 1 > in", "make; grep 2 out"),
        (f"echo x=2 > f.py; {PYTHON} -c 'import f'; echo x=1 > f.py", RUN_F),
    ],
)
def test_a_break_after_a_build_is_wrong(shop, work, check):
    task(shop, work, check, MAKEFILE)
    assert verdict_now_and_later(shop) == "wrong"


@pytest.mark.parametrize("left", ["a mode", "a virtual environment", "a fix after make"])
def test_a_room_is_handed_on_as_it_was_left(shop, left):
    work, check = LEFT[left]
    both = f"if test -e first; then {check}; touch done; else {work}; touch first; fi"
    task(shop, both, "test -e done", MAKEFILE, submissions=2)
    assert verdict_now_and_later(shop) == "correct"


def test_a_supplied_folder_keeps_its_links_modes_empty_folders_and_order_of_times(shop):
    source = shop.write("corpus/app/lib/tool.js", "", executable=True).parents[1]
    (source / ".bin").mkdir()
    (source / ".bin/tool").symlink_to("../lib/tool.js")
    (source / "shell").symlink_to("/bin/sh")
    (source / "refs/heads").mkdir(parents=True)
    shop.write("corpus/app/key", "").chmod(0o600)
    os.utime(shop.write("corpus/app/z-older", ""), (0, 0))
    check = (
        'test "$(readlink .bin/tool)" = ../lib/tool.js; test -L shell; test -d refs/heads; '
        'test "$(stat -c %a key)" = 600; test key -nt z-older'
    )
    task(shop, check, check, [{"path": ".", "source": "app"}])
    shop.approve()
    # As in a new checkout, which must run as the lock says.
    (source / "z-older").touch()
    shutil.rmtree(source / "refs")
    shop.cli("preflight", PLAN)
    (source / "shell").unlink()
    (source / "shell").symlink_to("key")
    assert "shell" in shop.cli("preflight", PLAN, expect=3).out
    (source / "shell").unlink()
    (source / "shell").symlink_to("/bin/sh")
    shop.cli("run", PLAN)
    assert shop.check(regrade=True).ok
    assert [(row["verdict"], row["unchanged"]) for row in shop.rows()] == [("correct", True)]


def test_no_link_leads_the_harness_or_the_graders_files_out_of_the_room(shop):
    outside = shop.folder / "outside"
    outside.mkdir()
    (outside / "private").write_text("not for the run")
    (outside / "report.xml").write_text("<testcase name='t'/>")
    before = {path: path.stat() for path in outside.iterdir()}
    work = (
        f"ln -s {outside} tests; ln -s {outside}/private seen; ln -s {outside} out; "
        f"ln {outside}/report.xml hard; ln -s tests/wanted given"
    )
    hidden = [{"path": "tests/wanted", "content": "42"}]
    task(shop, work, "cat seen || cmp given tests/wanted", junit="out/report.xml")
    corpus = json.loads((shop.root / "corpus/cases.json").read_text())
    corpus[0]["expected"]["grader"]["files"] = hidden
    shop.corpus(corpus)
    assert verdict_now_and_later(shop) == "wrong"
    assert shop.rows()[0]["grading"]["exit_code"] == 2
    assert {path: path.stat().st_mtime_ns for path in outside.iterdir()} == {
        path: status.st_mtime_ns for path, status in before.items()
    }
    assert b"not for the run" not in shop.stored_bytes()


@pytest.mark.parametrize(
    ("ending", "verdict", "code"),
    [("time.sleep(300)", "unfinished", 0), ("os.abort()", "operational_failure", 4)],
)
def test_a_room_is_graded_after_a_time_out_or_a_crash(shop, ending, verdict, code):
    task(shop, "", "test -e done", submissions=2)
    shop.agent(f"open('done', 'w').close(); {ending}")
    shop.plan(kind="study", limits={"seconds_per_call": 2})
    shop.run(expect=code)
    (row,) = shop.rows()
    assert (row["verdict"], row["passed"], row["score"], row["counted"]) == (
        verdict,
        True,
        None,
        True,
    )
    assert shop.check(regrade=True).checks[8].result == "pass"
    shop.cli("rescore", "runs/r1", "--yes", "--as", "r2", expect=code)
    shop.verify("r2")
    assert [(row["verdict"], row["passed"]) for row in shop.rows("r2")] == [(verdict, True)]


def test_a_room_is_graded_after_the_gateway_stops_the_agent(shop, serve):
    task(shop, "", "sleep 2.5; test -e done")
    shop.agent("open('done', 'w').close(); ask(); ask()")
    shop.plan(
        kind="study",
        runtime={"adapter": "command"},
        provider=serve(lambda asked: asked.say("hi")).provider,
        limits={"requests_per_call": 1},
    )
    shop.run()
    assert [(row["cause"], row["passed"]) for row in shop.rows()] == [("requests", True)]
