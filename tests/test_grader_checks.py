"""A broken grader blocks the run, and a grader's failure is put down to the right party."""

import subprocess
import sys

import pytest

from support import PLAN, PYTHON, lacking

SOLVED = {"solution": [{"path": "done", "content": ""}]}


def tasks(shop, *graders, question="Do it."):
    shop.corpus(
        [
            {"id": f"c{number}", "question": question, "expected": {"grader": grader}}
            for number, grader in enumerate(graders, 1)
        ]
    )


@pytest.mark.parametrize(
    ("grader", "said"),
    [
        ({"command": [PYTHON, "-IS", "-m", "pytest"]}, "it lacks pytest"),
        ({"command": [PYTHON, "-IS", "-m", "pytest"], **SOLVED}, "No module named pytest"),
        ({"command": [PYTHON, "-c", "import no_such_library"]}, "it lacks no_such_library"),
        (
            {"command": ["sh", "-c", "echo no; false"], **SOLVED},
            "c1: the reference solution does not",
        ),
    ],
)
def test_a_broken_grader_blocks_the_run_and_spends_no_approval(shop, grader, said):
    tasks(shop, *[grader] * 6, question="Write f.py, so that pytest passes.")
    shop.approve()
    assert said in shop.cli("run", PLAN, expect=3).err
    assert (shop.launches, (shop.root / "runs/r1").exists()) == ([], False)
    shop.cli("preflight", PLAN)


def test_what_the_agent_is_to_make_is_no_fault_of_the_grader(shop):
    only_fails = ".venv/bin/pytest; echo 'get_test.go:3: key: not found'; false"
    commands = [PYTHON, "-m", "sorter"], ["./build/sorter"], ["sh", "-c", only_fails]
    tasks(shop, *({"command": command} for command in commands))
    shop.agent("open('sorter.py', 'w'); answer('done')")
    shop.plan(instructions="Write a sorter.", kind="study")
    shop.run(expect=4)
    verdicts = {row["case"]: row["verdict"] for row in shop.rows()}
    assert verdicts == {"c1": "correct", "c2": "operational_failure", "c3": "wrong"}


@pytest.mark.parametrize("isolation", ["process", "bubblewrap"])
def test_in_a_sound_case_a_program_that_the_agent_did_not_make_is_its_failure(shop, isolation):
    solution = [{"path": "run", "content": "#!/bin/sh\n", "executable": True}]
    tasks(shop, {"command": ["./run"], "solution": solution})
    shop.plan(runtime={"isolation": isolation})
    shop.run()
    assert [(row["verdict"], row["score"]) for row in shop.rows()] == [("wrong", 0)]
    assert shop.check(regrade=True).checks[8].result == "pass"


def test_a_solution_is_tried_once_and_then_one_case_shows_that_the_machine_is_unchanged(shop):
    works, log = shop.write("works", ""), shop.folder / "log"
    check = f"test -e done && echo >> {log} && test -e {works}"
    tasks(shop, *({"command": ["sh", "-c", check], "env": {"N": n}, **SOLVED} for n in "123"))
    for run_id, tries in (("r1", 3), ("r2", 4)):
        shop.plan(run_id=run_id)
        shop.run()
        assert len(log.read_text()) == tries
    works.unlink()
    shop.plan(run_id="r3")
    assert "c1: the reference solution does not pass" in shop.run(expect=3).err


def with_a_small_disk(shop):
    (small := shop.folder / "small").mkdir()
    mount = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    mount += [f'mount -t tmpfs -o size=3m none {small} && exec "$@"', "sh"]
    if sys.platform != "linux" or subprocess.run([*mount, "true"], check=False).returncode:
        lacking("a mount namespace")
    return {"under": mount, "env": {"TMPDIR": str(small)}}


def test_a_disk_that_a_test_fills_for_a_moment_is_the_machines_fault_whatever_is_printed(shop):
    fills = 'head -c 5000000 /dev/zero > "$TMPDIR/big"; status=$?; rm "$TMPDIR/big"; exit $status'
    only_says_so = "echo No space left on device; false"
    tasks(shop, *({"command": ["sh", "-c", line]} for line in (fills, only_says_so)))
    assert "almost full" in shop.run(expect=4, **with_a_small_disk(shop)).text
    shop.cli("run", PLAN, "--resume")
    shop.verify()
    assert [(row["cause"], row["counted"], row["verdict"]) for row in shop.rows()] == [
        ("machine", False, "operational_failure"),
        ("finished", True, "correct"),
        ("finished", True, "wrong"),
    ]
