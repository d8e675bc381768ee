"""The answer rules, each tried directly."""

import gzip
import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert

from harness.records.corpus import Expected
from harness.records.rows import Ending, Observation
from harness.rules.grades import Work
from harness.rules.patterns import Searches
from harness.rules.revisions import class_named, revision_for
from support import shared


def grade(match, stated, answer, *, as_json=False, **more):
    expected = convert({"answer": stated, **more}, Expected)
    seen = Observation(ending=Ending("finished"), answer=answer)
    work = Work(seen, "?", expected, as_json, None, Searches(60), bytes)
    return class_named(revision_for(match), "answer")().grade(work)


def each(table):
    return [(stated, answer) for stated, answers in table.items() for answer in answers]


SAME_TEXT = {
    "Paris": [
        *("**Paris**", "*Paris*", "__Paris__", "`Paris`", "“Paris”", "'paris'", "Paris."),
        *("**Paris**.", "**Paris.**", "Paris!", "```\nParis\n```", "```text\nParis\n```"),
        *("Answer: Paris", "**Answer:** Paris", "It is on the Seine.\n\nThe answer is **Paris**."),
        *("<answer>Paris</answer>", "$\\boxed{\\text{Paris}}$", "\u200bParis\u00a0"),
    ],
    "-5": ["\u22125", "\u20135", "$-5$", "-5."],
    "4": ["<think>Perhaps 5.</think> 4", "Perhaps 5.</think>\n4", "<thinking>a\nb</thinking>4"],
    "it's café": ["It\u2019s  cafe\u0301"],
    "!=": ["!=", "`!=`", '"!="'],
    "__init__": ["__init__", "`__init__`", "**__init__**"],
    "...": ["…"],
    "Washington, D.C.": ["Washington, D.C", "**Washington, D.C.**"],
    '"5"': ['"5"', '`"5"`'],
}
OTHER_TEXT = {
    "5": [".5", "-5", "5!", "5?", "55", "5%", "> 5", "4 or 5", "[5]"],
    "!=": ["=", "=="],
    "=": ["!="],
    "4": ["<think>4</think> 5", "<think>The answer is 4</think> I do not know"],
    "22": ["2²"],
    "init": ["__init__", "_init"],
    "args": ["*args", "**args"],
    "env": [".env", "$env"],
    "cd": ["cd ..", "cd ."],
    "n": ["n!"],
    "C": ["C#", "C++"],
    "main": ["::main", ":main"],
    '"5"': ["5"],
    "Paris": ["Not Paris", "Paris or Lyon", "\\boxed{Lyon} or \\boxed{Paris}", "~~Paris~~"],
}
SAME_NUMBER = {
    "18": [
        *("18.0", "$18", "\\boxed{18}", "So she makes 18 dollars.", "18.", "**18**", "+18"),
        *("$\\boxed{\\$18.00}$", "9 * 2 = 18", "The answer is 18 (9 eggs at 2 dollars).", "18%"),
        *("She makes **$18** on 9 eggs.", "Answer: 9 * 2 = 18", "#### 18", "36/2", "18kg"),
        *("\\boxed{17}\nNo, wait.\n\\boxed{18}", "The answer is 18. That is 2 for each of 9."),
        *("<think>19</think>18", "Final answer:\n\n18", "It went from 12 up to a total of 18"),
    ],
    "1000": ["1,000", "1e3", "1{,}000", "$1,000.00", "1\u202f000", "1 \\times 10^3", "1 thousand"],
    "1,000": ["1000"],
    "-5": ["\u22125", "-$5", "It is -5 degrees."],
    "0.5": [".5", "1/2", "\\frac{1}{2}", "0.50"],
    "1.5": ["1 1/2", "1\\frac{1}{2}"],
}
OTHER_NUMBER = {
    "18": [
        *("180", "1.8", "-18", "17 or 18", "17-18", "between 17 and 18", "It is not 18", "18k"),
        *("18 million", "x18", "2^18", "12:18", "1.2.18", "\\sqrt{18}", "18\\pi", "18²", "1,18"),
        *("\\boxed{17} or \\boxed{18}", "The answer is 18 or 19.", "17, 18", "> 18", "2 + 18"),
        *("<think>18</think> I cannot tell.", "18.0000001", "no idea", "17 dollars or 18 dollars"),
    ],
    "5": [".5", "5½", "0,5"],
    "9007199254740993": ["9007199254740992"],
}
SAME_CHOICE = {
    "B": [
        *("B", "b", "(B)", "**B**", "Answer: B", "B. Paris", "B) Paris", "B.", "[B]", "(b)"),
        *("The answer is B.", "The correct answer is (B) Paris.", "**Answer: B**", "Option B"),
        *("\\boxed{B}", "$\\boxed{\\text{B}}$", "I think it's B.", "B is correct.", "Paris (B)"),
        *("B - Paris", "B: Paris", "B\n\nA is wrong, and so is C.", "I choose B because A fails."),
        *("B. Vitamin A", "A. Lyon is too small.\nB. Paris fits.\n\nAnswer: B", "**B. Paris**"),
        *("<think>A</think>B", "ANSWER: B", "The answer is B, not A.", "Lyon is small.\n\nB"),
        *("Answer: B, A is too small", '"B"', "answer: b", "The best option is B."),
    ],
    "A": ["A", "A. Lyon", "The answer is A because it is small.", "(A)"],
}
OTHER_CHOICE = {
    "B": [
        *("A or B", "B or A", "A, B", "B, A", "A and B", "B/C", "Not B", "It is not (B).", "C"),
        *("Answer: A or B", "Answer: B or C", "A. Lyon\nB. Paris", "Berlin", "B is wrong."),
        *("(A) or (B)", "<think>B</think>C", "A. Vitamin B", "B. Paris or C. Rome", "AB"),
        *("The answer is not B.", "\\boxed{A} or \\boxed{B}", "(B) is incorrect."),
    ],
    "A": ["A cat", "The answer is a city.", "Answer: A city in France", "A or B"],
    "I": ["I do not know.", "Answer: I do not know"],
}


@pytest.mark.parametrize(
    ("match", "stated", "answer", "verdict"),
    [
        (match, *pair, verdict)
        for match, same, other in (
            ("text", SAME_TEXT, OTHER_TEXT),
            ("number", SAME_NUMBER, OTHER_NUMBER),
            ("choice", SAME_CHOICE, OTHER_CHOICE),
        )
        for verdict, table in (("correct", same), ("wrong", other))
        for pair in each(table)
    ],
)
def test_a_wrapper_is_ignored_and_different_values_are_never_merged(match, stated, answer, verdict):
    assert grade(match, stated, answer).verdict == verdict


@pytest.mark.parametrize(
    ("stated", "value", "verdict"),
    [
        ("true", "true", "correct"),
        ("false", "false", "correct"),
        ("true", "false", "wrong"),
        ("0", "0", "correct"),
        ("0.10", "0.1", "wrong"),
        ("null", "null", "ungradable"),
        ("x", '"\\ud800"', "wrong"),
    ],
)
def test_a_json_answer_may_be_any_single_value(stated, value, verdict):
    reply = f'<think>{{"answer": "no"}}</think>\n```json\n{{"answer": {value}}}\n```'
    assert grade("text", stated, reply, as_json=True).verdict == verdict


def test_a_reply_that_only_thinks_has_no_answer():
    assert grade("text", "4", "<think>It must be 4").verdict == "ungradable"


@pytest.mark.parametrize("match", ["text", "number", "exact-v1"])
def test_extract_takes_the_first_group_of_the_last_match(match):
    found = grade(match, "18", "A: 17\nA: 18\nThat took 3 steps.", extract="A: (.*)")
    assert (found.verdict, found.extracted) == ("correct", "18")
    assert grade(match, "18", "18", extract="A: (.*)").verdict == "wrong"


def test_tolerance_is_exact_at_its_edge():
    verdicts = [grade("number", "0.3", said, tolerance=0.1).verdict for said in ("0.4", "0.4001")]
    assert verdicts == ["correct", "wrong"]


def test_a_pattern_is_a_case_sensitive_search_that_ignores_thinking():
    answers = ("180 Euro", "18 euro", "<think>18 Euro</think> no")
    verdicts = [grade("text", None, said, pattern=r"18\d* Euro").verdict for said in answers]
    assert verdicts == ["correct", "wrong", "wrong"]


def test_stale_answers_aliases_and_near_misses_work_under_the_new_rules():
    assert grade("number", "18", "It was $16.", stale_answers=["16"]).verdict == "stale"
    assert grade("choice", "B", "**Paris**", aliases=["Paris"]).verdict == "correct"
    assert grade("text", "8080", "It is 8080").near_miss


@given(st.integers(-(10**12), 10**12), st.integers(0, 99), st.integers(1, 10**4))
def test_any_amount_is_read_back_and_no_other_is_taken_for_it(whole, cents, apart):
    said = f"So it comes to ${whole:,}.{cents:02}."
    assert grade("number", f"{whole}.{cents:02}", said).verdict == "correct"
    other = Fraction(f"{whole}.{cents:02}") + Fraction(apart, 100)
    assert grade("number", str(other), said).verdict == "wrong"


PIECES = st.sampled_from(
    [*"*_`$\\{}()[].,/^-= \n\"'AB019e²", "\\boxed{", "\\frac", "<think>", "answer is ", " or "]
)


@given(st.sampled_from(["text", "number", "choice"]), st.lists(PIECES, max_size=25).map("".join))
def test_no_answer_breaks_a_rule(match, answer):
    assert grade(match, "Z" if match == "choice" else "77", answer).verdict != "correct"


@pytest.mark.parametrize("extract", ["A: (.*)", None])
def test_the_published_gsm8k_solutions_get_openais_labels(extract):
    lines = gzip.decompress(shared("datasets/gsm8k_model_solutions.jsonl.gz").read_bytes())
    graded = [
        (grade("number", wanted, one["solution"], extract=extract).verdict, one["is_correct"])
        for problem in map(json.loads, lines.splitlines())
        for wanted in [problem["ground_truth"].rpartition("A: ")[2]]
        for one in problem.values()
        if isinstance(one, dict)
    ]
    assert len(graded) == 2800
    assert set(graded) == {("correct", True), ("wrong", False)}
