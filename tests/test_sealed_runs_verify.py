"""Whatever `run` seals, verifies: seeded plans, with agents and providers that behave badly."""

import random
import time

import pytest
from aiohttp import web
from attrs import evolve

from harness import Project
from harness.pins.collecting import PinSet
from harness.records.rows import Tokens
from support import CASE, PLAN, cases

AGENT = """
    import random
    chance = random.Random(f"{sys.argv[1]} {launch}")
    huge = lambda: chance.choice([0, 7, 900, 10**15, 10**15, 10**15 + 1, 10**30, -1])
    acts = [
        lambda: usage(10),
        lambda: emit(type="usage", input_tokens=huge(), output_tokens=huge(), cached_tokens=huge()),
        lambda: sh(chance.choice(["cat app/config.py", "head -c 3 app/config.py", "ls scratch"])),
        lambda: os.system("mkdir -p scratch; echo 8 > scratch/x; echo 88 > out; rm -r app"),
        lambda: os.utime(sys.argv[2]),
        lambda: "OPENAI_BASE_URL" in os.environ and ask(n=chance.choice([1, 3, 10**400])),
        lambda: "OPENAI_BASE_URL" in os.environ and ask(),
        lambda: emit(type="error", message="\\ud800 busy", provider=True, retry_after=0),
        lambda: time.sleep(chance.choice([0, 0.1, 5])),
    ]
    for act in chance.sample(acts, 3): act()
    answer(chance.choice(["8080", "80", "", "\\ud800", "8" * 70_000]))
    sys.exit(chance.random() < 0.1)
"""


def plan_for(chance, provider):
    limits = {
        "calls": chance.choice([6, 30]),
        "seconds": chance.choice([0.45, 1.2, 60]),
        "seconds_per_call": 0.8,
        "tokens": chance.choice(["unmetered", 40_000, 10**15]),
        "usd": chance.choice(["unpriced", 0.3, 10**9]),
        "tokens_per_call": chance.choice([None, 20_000, 10**15]),
    }
    price = chance.choice([0.1, 3.3, 1e15])
    return {
        "kind": "study",
        "concurrency": chance.choice([1, 3]),
        "retries": chance.choice([0, 1]),
        "limits": limits,
        "prices": {"m": {"input": price, "output": price}},
        "provider": chance.choice([None, provider]),
        "keep": {"outputs": ["**"], "transcripts": chance.random() < 0.5},
        "flags": {"eights": {"pattern": "8", "count": True}},
        "scratch": chance.choice([None, "scratch"]),
        **chance.choice([{}, {"mode": "chain", "steps": 2}]),
    }


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.soak) for n in range(8, 24))]
)
def test_whatever_is_sealed_verifies_and_so_does_its_rescoring(shop, serve, monkeypatch, seed):
    chance = random.Random(seed)

    def provider(asked):
        if chance.random() < 0.2:
            return web.json_response({}, status=chance.choice([400, 402, 500]))
        tokens = chance.choice(
            [None, Tokens(input=30, output=5), Tokens(input=10**15, output=10**15)]
        )
        return evolve(asked.say("ok"), tokens=tokens)

    graded = {"id": "graded", "expected": {"grader": {"command": ["test", "-f", "out"]}}}
    shop.corpus([*cases(2), CASE | graded])
    shop.agent(AGENT)
    with shop.write("large", "").open("wb") as large:
        large.truncate(10_000_000)  # touched in mid-run, it takes a while to hash again
    shop.plan(
        runtime={"model": "m", "args": [str(seed), "../large"]},
        **plan_for(chance, serve(provider).provider),
    )
    for name, value in shop.env.items():
        monkeypatch.setenv(name, value)
    project = Project(shop.root)
    project.freeze(PLAN)
    project.approve(PLAN)
    if not project.run(PLAN).sealed:
        project.seal("runs/r1")
    shop.verify()
    # Another call's breach of a limit may stop a grader. Only such stored work gets a new verdict.
    ungraded = {row["call"] for row in shop.rows() if row["room"] and not row["counted"]}
    for change in project.rescore("runs/r1").changes:
        assert (change.was, change.call in ungraded) == ("missing", True)
    shop.verify("r1-rescored-1")


def test_a_slow_check_of_the_pins_just_before_the_limit_launches_nothing_past_it(shop, monkeypatch):
    shop.corpus(cases(2))
    shop.plan(kind="study", limits={"seconds": 3})
    shop.approve()
    for name, value in shop.env.items():
        monkeypatch.setenv(name, value)
    drift = PinSet.drift
    monkeypatch.setattr(
        PinSet, "drift", lambda pins: time.sleep(3 * len(shop.rows())) or drift(pins)
    )
    project = Project(shop.root)
    assert not project.run(PLAN).sealed
    project.seal("runs/r1")
    assert shop.verify().report.spent.calls == 1


def test_usage_at_the_largest_count_verifies(shop):
    shop.corpus(cases(2))
    shop.agent("usage(10**15); answer('8080')")
    shop.plan(runtime={"model": "m"}, prices={"m": {"input": 1e15, "output": 1}})
    assert shop.run().json["report"]["spent"]["tokens"] == 2 * 10**15
