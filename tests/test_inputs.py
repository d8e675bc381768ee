"""Plans and corpora as people write them, and as they get them wrong."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import InputError, Project
from harness.plans.corpus import parse_corpus
from harness.plans.plan_file import parse_plan
from support import CASE, DEFAULTS, PLAN, cases, merged, shared

COMMAND = {"adapter": "command"}
BAD_PLANS = [
    ({"limits": {"second": 5}}, "'limits.second'; did you mean 'seconds'"),
    ({"run_id": None, "run-id": "x"}, "did you mean 'run_id'"),
    ({"arms": {"a": {"runtime": {"modle": "x"}}}}, "'arms.a.runtime.modle'; did you mean 'model'"),
    ({"limits": {"usd": None}}, "'limits.usd' is missing"),
    ({"limits": {"calls": "2"}}, "limits.calls must be a whole number"),
    ({"limits": {"calls": 0}}, "limits.calls must be at least 1"),
    ({"limits": {"tokens": "none"}}, "'unmetered'"),
    ({"limits": {"seconds": float("nan")}}, "limits.seconds must be a number"),
    ({"kind": "trial"}, "'diagnostic' or 'study'"),
    ({"version": 2}, "newer than this harness"),
    ({"run_id": "../up"}, "run_id"),
    ({"repeats": 51}, "51 trials need more than 50 calls"),
    ({"kind": "study", "repeats": 10**12}, "at most 1,000,000 trials"),
    ({"retries": 1}, "only a study"),
    ({"steps": 2}, 'mode = "chain"'),
    ({"mode": "chain", "checks": {"reads": "required"}}, "reads cannot be required"),
    ({"cases": ["prot"]}, "did you mean 'port'"),
    ({"where": {"split": "x"}}, "no case has 'x'"),
    ({"where": {"spilt": "x"}}, "'split'"),
    ({"corpus": "nowhere.json"}, "nowhere.json"),
    ({"runtime": {"executable": "no-such-program"}}, "not on PATH"),
    ({"runtime": {"executable": "../corpus/cases.json"}}, "chmod +x"),
    ({"runtime": {"sha256": "0" * 64}}, "freeze finds"),
    (
        {"runtime": {"adapter": "codex", "model": "m", "settings": {"reasoning_effort": "lwo"}}},
        "'low'",
    ),
    ({"runtime": COMMAND, "checks": {"reads": "required"}}, "reports no reads"),
    ({"runtime": COMMAND, "limits": {"tokens": 5}}, "reports no usage"),
    ({"limits": {"usd": 1}}, "has no price"),
    ({"limits": {"requests_per_call": 5}}, "only the gateway"),
    ({"checks": {"context": "first-call"}}, "only the gateway"),
    ({"checks": {"context": "first_call"}}, '"first-call"'),
    ({"arms": {"a": {"must_use": ["x"]}}}, "is no tool"),
    ({"provider": {"url": "api.example.com"}}, "provider.url"),
    ({"provider": {"url": "http://127.0.0.1", "key_env": "sk-123"}}, "never the key itself"),
    ({"keep": {"outputs": ["../x"]}}, "leaves the room"),
    ({"keep": {"outputs": ["x"]}, "flags": {"f": "("}}, "flags.f: not a regular expression"),
    ({"kind": "study", "comparison": {"control": "default", "treatment": "b"}}, "'b' is no arm"),
]
BAD_CORPORA = [
    ([CASE, CASE], "case 2 ('port'): this id is repeated"),
    ([CASE | {"id": 1}, CASE | {"id": "1"}], "repeated"),
    ([CASE | {"questoin": ""}], "did you mean 'question'"),
    ([CASE | {"expected": {"answers": "1"}}], "'expected.answers'; did you mean 'answer'"),
    ([CASE | {"expected": {"answer": ["a"]}}], "expected.answer must be text"),
    ([{"id": "a"}], "'question' is missing"),
    ([CASE | {"question": " "}], "question is empty"),
    ([CASE | {"question": "\ud800"}], "surrogate"),
    ([], "holds no cases"),
    (cases(9), "at most 8 cases"),
    *(
        ([CASE | {"files": [{"path": path, "content": ""}]}], "leaves the room")
        for path in ("../x", "/x", "a/../../x")
    ),
    ([CASE | {"files": [{"path": "a\\b", "content": ""}]}], "backslash"),
    ([CASE | {"files": [{"path": "a"}]}], "'content' or 'source'"),
    ([CASE | {"files": [{"path": "a", "source": "../bin/agent"}]}], "leaves the corpus's folder"),
    ([CASE | {"files": [{"path": "a", "source": "."}]}], "show the agent the corpus"),
    ([CASE | {"files": [{"path": "a", "source": "gone"}]}], "No such file"),
    (
        [CASE | {"files": [{"path": p, "content": ""} for p in ("a", "./a")]}],
        "path 'a' is repeated",
    ),
    ([CASE | {"files": [{"path": p, "content": ""} for p in ("a", "a/b")]}], "needs a folder"),
    (b'[{"id": "a",\n "question": "q",}]', "line 2"),
    (b'{"id": "a", "question": "q", "question": "r"}', "'question' is repeated"),
    ('[{"id": "é"}]'.encode("utf-16"), "save the file as UTF-8"),
    (b"[" * 100_000, "nested more than 64"),
]


def refusal(shop):
    with pytest.raises(InputError) as caught:
        Project(shop.root).freeze(PLAN)
    assert not list(shop.root.glob("plans/*.json"))
    return str(caught.value)


@pytest.mark.parametrize(("changes", "said"), BAD_PLANS, ids=[said for _, said in BAD_PLANS])
def test_a_bad_plan_is_refused_with_its_place_and_mend(shop, changes, said):
    shop.plan(**changes)
    assert "p.toml: " in refusal(shop)
    assert said in refusal(shop)


@pytest.mark.parametrize(("corpus", "said"), BAD_CORPORA, ids=[said for _, said in BAD_CORPORA])
def test_a_bad_corpus_is_refused_with_its_place_and_mend(shop, corpus, said):
    shop.write("corpus/cases.json", corpus if isinstance(corpus, bytes) else json.dumps(corpus))
    assert said in refusal(shop)


def test_a_syntax_error_shows_what_cannot_be_seen(shop):
    shop.write(PLAN, 'run_id =\xa0"r1"')
    assert "(at line 1, column 9), near 'run_id =\\xa0" in refusal(shop)


def test_a_corpus_past_the_limit_is_refused_unread(shop):
    with (shop.root / "corpus/cases.json").open("wb") as file:
        file.truncate(50_000_000_000)
    assert "limit of 200 MB" in shop.refusal()


def test_files_as_people_save_them_give_the_same_rows_as_clean_ones(shop):
    files = [{"path": "my notes/é.txt", "content": "0.10"}]
    shop.agent("answer(sh('cat \"my notes/é.txt\"') + ' ' * len(request()['prompt']))")
    shop.corpus(
        [{"id": "7", "question": "How much?", "files": files, "expected": {"answer": "0.10"}}]
    )
    shop.plan(cases=["7"], instructions="One.\nTwo.")
    shop.run()

    typed = (
        f'{{"id": 7, "question": "How much?", "files": {json.dumps(files)}, '
        '"expected": {"answer": 0.10}}'
    )
    shop.write("corpus/mes données.jsonl", f"\ufeff\r\n{typed}\r\n\r\n")
    plan = shop.plan(run_id="r2", cases=[7], corpus="../corpus/mes données.jsonl").read_text()
    shop.write(
        "plans/mon plan é.toml",
        f'\ufeffinstructions = """One.\nTwo."""\n\n{plan}'.replace("\n", "\r\n"),
    )
    shop.run(plan="plans/mon plan é.toml")
    clean, saved = (
        [row[k] for k in ("case", "answer", "verdict", "reads")]
        for run in ("r1", "r2")
        for row in shop.rows(run)
    )
    assert clean == saved
    assert saved[2] == "correct"
    assert shop.cli("freeze", "plans/mon plan é.toml", "--next", "--json").json["run_id"] == "r3"


def test_freeze_warns_of_identical_arms_and_of_arms_left_out(shop):
    shop.corpus([CASE | {"treatment": [{"path": "x", "content": ""}]}])
    shop.plan(arms={"a": {}, "b": {}}, runtime={"args": ["misplaced.py"]})
    warnings = shop.cli("freeze", PLAN).err
    assert "misplaced.py is no file" in warnings
    assert "a and b are identical" in warnings
    assert "leaves out: treatment" in warnings


@pytest.mark.parametrize("name", ["diagnostic_primary", "backfill_cases", "primary_realistic"])
def test_the_okf_corpora_load_as_they_are(shop, name):
    shop.plan(corpus=str(shared(f"okf/corpus/{name}.json")), answer="json")
    shop.cli("freeze", PLAN)
    assert list(shop.lock()["arms"]) == ["control", "treatment"]


values = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["path", "grader", "calls", "x"]), inner)
    ),
    max_leaves=5,
)


@given(
    st.dictionaries(
        st.sampled_from(["id", "question", "files", "arms", "expected", "control"]),
        values,
        max_size=2,
    )
)
def test_any_case_is_either_read_or_refused_by_name(changes):
    try:
        (case,) = parse_corpus(json.dumps([CASE | changes]).encode(), "c.json").values()
    except InputError as error:
        outcome = str(error)
    else:
        outcome = f"c.json: case 1 has the id {case.id.strip()}"
    assert outcome.startswith("c.json: case 1")


@given(
    st.dictionaries(
        st.sampled_from([*DEFAULTS, "arms", "flags", "cases", "where"]), values, max_size=2
    )
)
def test_any_plan_is_either_read_or_refused_by_name(changes):
    import tomlkit

    try:
        file = parse_plan(Path("p.toml"), tomlkit.dumps(merged(DEFAULTS, changes)).encode())
    except InputError as error:
        outcome = str(error)
    else:
        outcome = f"p.toml: has {file.plan.limits.calls + 1} calls"
    assert outcome.startswith("p.toml: ")
