"""A sandbox, an agent, a grader and a rule are each one new file, and one line of a table."""

import pytest

from added.grader import Comparing
from added_rules import with_rule
from harness.agents import AGENTS
from harness.grading.graders import GRADERS
from harness.sandbox.kinds import SANDBOXES
from support import PLAN

ASKS_FIRST = """
    import json
    emit(**{"may I": "write"})
    allowed = json.loads(sys.stdin.readline())["allowed"]
    if launch == 1:
        open("out", "w").write(f"{allowed} in {os.environ['SANDBOX']}")
    emit(done="Done.")
    assert sys.stdin.read() == ""
"""


@pytest.fixture
def extended(shop):
    shop.constants |= {
        "sandbox.kinds.SANDBOXES": SANDBOXES | {"gentle": "added.sandbox:Gentle"},
        "agents.AGENTS": AGENTS | {"asking": "added.agent:Asking"},
        "grading.graders.GRADERS": (Comparing, *GRADERS),
    }
    due = {"path": "due", "content": "write in gentle"}
    grader = {"command": ["cmp", "out", "due"], "files": [due]}
    shop.corpus([{"id": "c", "question": "Write `out`.", "expected": {"grader": grader}}])
    shop.agent(ASKS_FIRST)
    shop.plan(repeats=2, runtime={"adapter": "asking", "isolation": "gentle"})
    return shop


def test_a_plan_runs_with_a_new_sandbox_agent_and_grader(extended):
    assert "gentle: only its room" in extended.approve().text
    extended.cli("run", PLAN)
    rows = extended.rows()
    assert [row["verdict"] for row in rows] == ["correct", "wrong"]
    said = [extended.blob(row["grading"]["output"]["sha256"]) for row in rows]
    assert said == [b"found 'write in gentle'", b"found None"]
    assert "2 graders run again" in extended.cli("verify", "runs/r1", "--regrade", "--json").out


def test_a_harness_without_them_verifies_that_run_and_refuses_the_plan(extended):
    extended.run()
    extended.constants.clear()
    extended.cli("verify", "runs/r1")
    extended.plan(run_id="r2", runtime={"adapter": "asking"})
    assert extended.problem() == "unknown-adapter"
    extended.plan(run_id="r2", runtime={"isolation": "gentle"})
    assert extended.problem() == "unknown-isolation"


def test_a_plan_runs_with_a_new_rule(shop):
    with_rule(shop, "backwards-v1")
    shop.agent("answer('0808')")
    shop.plan(grading={"match": "backwards"})
    shop.cli("run", PLAN, "--approve", "--yes")
    shop.cli("verify", "runs/r1")
    (row,) = shop.rows()
    assert (row["verdict"], row["grader_revision"]) == ("correct", "backwards-v1")
