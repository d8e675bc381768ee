"""What `freeze` and `approve` refuse because of the state of the project, by its code."""

import os

import pytest

from harness.approval.approving import refuse_unless_operator
from harness.base.errors import BlockedError
from harness.integrity.signers import Signers
from support import CASE, PLAN, PROVIDER_KEY, replace_in

APPROVE = ("approve", PLAN, "--yes")


def test_approve_needs_the_lock_of_this_plan_and_this_run(shop):
    assert shop.problem(*APPROVE, expect=3) == "no-lock"
    shop.cli("freeze", PLAN)
    assert shop.problem(*APPROVE, "--expires", "soon") == "bad-lifetime"
    assert shop.problem(*APPROVE, "--run-id", "r2", expect=3) == "frozen-for-another-run"
    assert shop.problem(*APPROVE, "--extend") == "no-open-run"
    shop.plan(repeats=2)
    assert shop.problem(*APPROVE, expect=3) == "plan-changed"
    replace_in(shop.root / "plans/p.lock.json", '"external"', '"unheard-of"')
    assert shop.problem(*APPROVE, expect=3) == "bad-lock"


def test_a_run_id_serves_once_and_an_open_run_can_only_gain(shop):
    shop.agent("emit(type='error', message='You have hit your usage limit.', provider=True)")
    shop.plan(kind="study")
    assert not shop.run(expect=4).json["sealed"]
    assert shop.problem(*APPROVE, "--extend", "--calls", "1") == "limit-lowered"
    for code in ("run-still-open", "run-id-used"):
        assert shop.problem() == shop.problem("freeze", PLAN, "--run-id", "r1") == code
        assert shop.problem(*APPROVE, expect=3) == code
        shop.cli("seal", "runs/r1", expect=None)
    assert shop.problem("freeze", PLAN, "--run-id", "r2", "--next") == "two-run-ids"
    assert shop.problem("freeze", PLAN, "--run-id", "../up") == "bad-run-id"

    shop.plan(run_id="r2", checks={"context": "../runs/r1"})
    assert shop.problem() == "no-golden-context"
    donated = {"name": "x", "run": "../runs/r1", "call": 1, "output": "x"}
    shop.plan(run_id="r2", arms={"a": {"artifact": donated}})
    assert shop.problem() == "output-not-kept"


def test_freeze_refuses_what_a_run_could_not_store_or_check(shop):
    shop.plan(timestamp={"url": "http://127.0.0.1:9/tsa"})
    assert shop.problem() == "bad-roots"
    shop.plan(instructions=PROVIDER_KEY, runtime={"secrets": ["PROVIDER_KEY"]})
    assert shop.problem() == "secret-in-inputs"
    shop.plan()
    shop.corpus([CASE | {"files": [{"path": "a", "source": "big"}]}])
    os.truncate(shop.write("corpus/big", ""), 300_000_000)
    assert shop.problem() == "room-too-large"


def test_a_key_that_approves_its_own_run_must_be_trusted(shop):
    nobody = Signers.load(shop.write("plans/allowed_signers", ""))
    with pytest.raises(BlockedError) as caught:
        refuse_unless_operator(shop.key, nobody)
    assert caught.value.code == "untrusted-key"
