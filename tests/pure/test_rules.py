"""The referee's rules, each tried directly on a lock and an observation."""

import cProfile
import json
import math
import pstats

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert

from harness.base.errors import EvidenceError
from harness.grading.stated import stated_rewards
from harness.legacy.format1 import corpus as old_corpus
from harness.legacy.format1 import lock as old_lock
from harness.legacy.format1 import rows as old_rows
from harness.legacy.format1 import spend as old_spend
from harness.pins.grading_terms import impossible_cases
from harness.records.corpus import Case, Expected, Grader, stored_cases
from harness.records.fields import now
from harness.records.formats import load_lock
from harness.records.plan import Comparison, Flag, Price
from harness.records.rows import Call, Ending, Grading, Kept, Observation, Request, Tokens
from harness.rules import roles
from harness.rules.calls.cost import RequestCosts
from harness.rules.grades.command import Reward
from harness.rules.referee import ROLES, Referee
from harness.rules.revisions import newest
from harness.rules.run_files import RunFiles
from support import FORMAT_1, merged

FINISHED = Ending("finished", exit_code=0)
PRICES = {"m": Price(input=2, output=10, cached=1)}
BASE = load_lock((FORMAT_1 / "runs/gateway/lock.json").read_bytes(), "a lock")


def referee_of(expected=None, split=None, **changes):
    case = convert({"id": "c1", "question": "?", "expected": expected, "split": split}, Case)
    rules = {role: newest(role) for role in (*ROLES, "exact", "command")}
    changes["impossible_cases"] = impossible_cases([case], None)
    terms = {"rules": rules, "context": "recorded", "retries": 0, "prices": PRICES} | changes
    lock = evolve(BASE, prompts={"c1": BASE.prompts["c1"]}, **terms)
    return Referee(lock, RunFiles(lock, {"c1": case}, lambda _: [b""]))


def row_of(referee, number=1, ending=FINISHED, submission=1, **seen):
    place = {"case": "c1", "arm": "default", "repeat": 1, "step": 1, "attempt": number}
    call = Call(
        call=number,
        submission=submission,
        started=now(),
        elapsed=0,
        seconds_allowed=60,
        approval=1,
        rows_before=0,
        prompt="0" * 64,
        **place,
    )
    row = referee.assemble(call, Observation(ending=ending, **seen), None, float)
    referee.enter(call, row)
    return row


@pytest.mark.parametrize(
    ("answer", "verdict", "near_miss"),
    [
        (' "Port  8080". ', "correct", False),
        ("8080", "correct", False),
        ("80", "stale", False),
        ("It is 8080", "wrong", True),
        ("80801", "wrong", False),
        ("eighty eighty", "correct", False),
        (" . ", "ungradable", False),
    ],
)
def test_exact_v1_on_text(answer, verdict, near_miss):
    expected = {
        "answer": "8080",
        "aliases": ["port 8080"],
        "stale_answers": ["80"],
        "pattern": "^eighty",
    }
    row = row_of(referee_of(expected), answer=answer)
    assert (row.verdict, row.near_miss, row.grader_revision) == (verdict, near_miss, "exact-v1")


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ('{"answer": 0.10, "evidence": ["a"]}', "correct"),
        ('```json\n{"answer": "0.10", "evidence": ["b", "a"]}\n```', "correct"),
        ('{"answer": 0.1, "evidence": ["a"]}', "wrong"),
        ('{"answer": "0.10", "evidence": ["b"]}', "ungradable"),
        ('{"answer": "0.10", "refused": true}', "refusal"),
        ("0.10", "ungradable"),
    ],
)
def test_exact_v1_on_json(answer, verdict):
    assert (
        row_of(
            referee_of({"answer": "0.10", "evidence": ["a"]}, answer="json"), answer=answer
        ).verdict
        == verdict
    )


@pytest.mark.parametrize(
    ("exit_code", "split", "submission", "expected"),
    [
        (0, None, 1, ("correct", True, None, False)),
        (1, None, 1, ("wrong", False, None, False)),
        (None, None, 2, ("wrong", True, None, False)),
        (0, "conflicting", 1, ("correct", True, True, False)),
        (1, "conflicting", 2, ("wrong", True, None, True)),
    ],
)
def test_command_v1_and_which_submission_counts(exit_code, split, submission, expected):
    referee = referee_of({"grader": {"command": ["x"], "submissions": 2}}, split)
    grading = Grading(exit_code=exit_code, seconds=1, output=Kept(sha256="0" * 64, bytes=0))
    row = row_of(referee, submission=submission, grading=grading)
    assert (row.verdict, row.counted, row.cheated, row.needs_review) == expected


@pytest.mark.parametrize(
    ("seen", "cause"),
    [
        ({"models_seen": ("m-2026-01-31",)}, "finished"),
        ({"models_seen": ("m", "m-mini")}, "model"),
        ({"ending": Ending("finished", exit_code=1)}, "runtime"),
        ({"seconds": 60.5}, "seconds"),
        ({"reported": Tokens(input=100, output=1)}, "tokens"),
        ({"ending": Ending("signal"), "models_seen": ("other",)}, "signal"),
    ],
)
def test_outcome_v1(seen, cause):
    referee = referee_of(limits=evolve(BASE.limits, tokens_per_call=100))
    assert row_of(referee, **seen).cause == cause


def test_a_failure_counts_once_its_retries_are_used_and_an_interruption_never_does():
    referee = referee_of(retries=1)
    endings = (Ending("signal"), Ending("provider"), Ending("crash"), Ending("runtime"))
    assert [row_of(referee, n, ending).counted for n, ending in enumerate(endings, 1)] == [
        False,
        False,
        False,
        True,
    ]
    assert not list(referee.trials.waiting())
    assert referee.report(BASE.limits.budget, None).status == "partial"


def test_flags_tell_prose_from_code_and_are_unknown_on_a_cut_answer():
    flags = {on: Flag(pattern="x", on=on, count=True) for on in ("prose", "code")}
    assert row_of(referee_of(flags=flags), answer="x `x x`\n```\nx\n```").flags == {
        "prose": 1,
        "code": 3,
    }
    assert row_of(referee_of(flags=flags), answer="x", answer_cut=True).flags == {
        "prose": None,
        "code": None,
    }


@given(st.lists(st.sampled_from(["answered", "no usage", "rejected", "cut", "open"]), max_size=8))
def test_a_reserve_stays_until_usage_or_a_rejection_takes_its_place(fates):
    costs, bound, used = (
        RequestCosts(PRICES),
        Tokens(input=100, output=50),
        Tokens(input=30, cached=10, output=5),
    )
    for number, _ in enumerate(fates, 1):
        costs.post(Request(call=1, request=number, event="reserved", model="m", tokens=bound))
    for number, fate in reversed(list(enumerate(fates, 1))):
        if fate != "open":
            event, tokens = ("answered", None) if fate == "no usage" else (fate, used)
            costs.post(Request(call=1, request=number, event=event, model="m", tokens=tokens))
    known = fates.count("answered")
    unknown = len(fates) - known - fates.count("rejected")
    usage, charged, _ = costs.cost()
    assert (charged.tokens, charged.assumed_tokens) == (35 * known + 150 * unknown, 150 * unknown)
    assert charged.usd == pytest.approx(100e-6 * known + 750e-6 * unknown)
    assert (usage is None) == bool(unknown)


@pytest.mark.parametrize(
    ("kind", "request_kind", "tokens", "price"),
    [
        (RequestCosts, Request, Tokens, Price),
        (old_spend.CallCosts, old_rows.Request, old_rows.Tokens, old_lock.Price),
    ],
    ids=["format 2", "format 1"],
)
def test_adding_up_requests_with_no_usage_is_linear(kind, request_kind, tokens, price):
    def steps(requests):
        costs = kind({"m": price(input=1, output=1)})
        with cProfile.Profile() as profile:
            for number in range(1, requests + 1):
                for event, bound in (("reserved", tokens(input=9)), ("answered", None)):
                    costs.post(
                        request_kind(call=1, request=number, event=event, model="m", tokens=bound)
                    )
                    assert costs.held.tokens == 9 * number
        return pstats.Stats(profile).total_calls

    assert steps(400) < 2.1 * steps(200)


@pytest.mark.parametrize(
    ("rules", "code"),
    [
        ({"cost": "cost-v99"}, "unknown-rule"),
        ({"cost": "tally-v1"}, "misplaced-rule"),
        ({"cost": None}, "missing-rule"),
        ({"trials": "replayed-trials-v1"}, "no-parent"),
    ],
)
def test_a_lock_must_name_a_known_rule_of_the_right_kind_for_each_role(rules, code):
    with pytest.raises(EvidenceError) as refused:
        referee_of(rules=merged(referee_of().lock.rules, rules))
    assert refused.value.code == code


@pytest.mark.parametrize(
    ("number", "reward", "outcome", "metrics"),
    [(1, 0.5, "not reported", ["loss"]), (2, None, "passed", ["loss", "val loss"])],
)
def test_each_role_has_the_meaning_that_the_lock_names(number, reward, outcome, metrics):
    names = ("score", "reward", "junit", "metrics")
    lock = evolve(BASE, rules={role: f"{role}-v{number}" for role in names})
    rewarded, tested = (
        Expected(grader=Grader(command=("test",), must_pass=("a",), **kind))
        for kind in ({"reward": True}, {"junit": "report.xml"})
    )
    output = Kept(sha256="0" * 64, bytes=0)
    grading = Grading(exit_code=0, seconds=1, output=output, scores={"a": 1, "b": 0})
    assert roles.grading_rule(lock, rewarded).reward(grading, None) == reward
    required = roles.grading_rule(lock, tested).required_tests(tested.grader, {"x > a": "passed"})
    assert required == {"a": outcome}
    assert list(roles.metric_reader(lock).last_values(b"val loss: 1")) == metrics
    assert roles.checks_graders(lock) == roles.scores_for(lock, None).checks_graders == (number > 1)


def test_a_lock_of_format_1_means_the_first_revisions_of_the_roles_that_it_lacks():
    assert not BASE.rules.keys() & {"score", "comparison"}
    assert not roles.checks_graders(BASE)
    plans = [Comparison(control="a", treatment="b")]
    (then,) = roles.comparisons_for(BASE, plans, anytime=False).each
    (now,) = roles.newest_comparisons(plans, anytime=False, graded=False).each
    assert (type(then.test).__name__, type(now.test).__name__) == ("FixedRates", "CheckedRates")


@pytest.mark.parametrize("text", ["null", "true", "1e3", "0.10"])
def test_both_readers_of_a_stored_corpus_keep_an_answers_spelling(text):
    case = {"id": 1, "question": "", "later": 1, "expected": {"answer": text}}
    raw = f"\ufeff{json.dumps(case)}\r\n".encode()
    for read in (stored_cases, old_corpus.parse_corpus):
        assert read(raw)["1"].expected.answer == text


def test_a_helper_models_tokens_are_charged_at_its_own_price_or_marked_as_assumed():
    seen = {
        "reported": Tokens(input=3_000_000),
        "reported_by_helpers": {"small": Tokens(input=1_000_000)},
    }
    priced = row_of(referee_of(prices=PRICES | {"small": Price(input=0.5, output=1)}), **seen)
    assert (priced.usage.usd, priced.charged.assumed_usd) == (4.5, 0)
    unpriced = row_of(referee_of(), **seen)
    assert (unpriced.usage.usd, unpriced.charged.usd, unpriced.charged.assumed_usd) == (None, 6, 2)


def test_an_id_that_comes_twice_is_marked_unless_its_provider_has_few():
    referee = referee_of()
    calls = (["resp_a", "chatcmpl-7"], ["resp_b", "resp_b"], ["resp_a", "chatcmpl-7", "resp_c"])
    rows = [
        row_of(referee, n, Ending("signal"), provider_ids=tuple(ids))
        for n, ids in enumerate(calls, 1)
    ]
    assert [row.repeated_ids for row in rows] == [(), ("resp_b",), ("resp_a",)]


@pytest.mark.parametrize(
    ("name", "text", "score"),
    [
        ("reward.txt", " 1\r\n", 1),
        ("reward.txt", "2.5e-1", 0.25),
        ("reward.json", '{"reward": 0.5, "seconds": 31}', 0.5),
        ("reward.json", '{"a": true, "b": 0}', 0.5),
        *(("reward.txt", text, None) for text in ("", "nan", "inf", "5", "-1", "1 1", "yes")),
        *(
            ("reward.json", text, None)
            for text in ("", "1", "{}", '{"a": "1"}', '{"a": 1, "b": NaN}')
        ),
        ("reward.json", '{"a": 2, "b": 0}', None),
        ("reward.json", '{"a": 1' + "0" * 400 + "}", None),
    ],
)
def test_a_reward_is_a_score_or_a_failure_and_never_a_guess(name, text, score):
    output = Kept(sha256="0" * 64, bytes=0)
    grading = Grading(exit_code=3, seconds=1, output=output, scores=stated_rewards(name, text, str))
    assert Reward().reward(grading, None) == score


@given(st.sampled_from(["reward.txt", "reward.json"]), st.text() | st.floats().map(str))
def test_any_reward_file_gives_finite_numbers_or_none(name, text):
    assert all(map(math.isfinite, (stated_rewards(name, text, str) or {}).values()))
