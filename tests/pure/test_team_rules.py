"""Authorship, shared lines and listings; and the team as the unit of a comparison."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from attrs import evolve

from harness.agents.base import Step
from harness.agents.evidence.files import Listings
from harness.records.formats import load_lock
from harness.records.plan import Team
from harness.rules.runs.comparison import Comparisons, Conclusion
from harness.rules.runs.trial_values import TrialValues
from harness.rules.teams.turns import Author, Authorship, LineSearch, is_telling, lines_of
from harness.rules.trials import Block
from simulated import comparison
from support import FORMAT_1

LINE = "return total / count"


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        (b"\treturn  total /\tcount\r\n", True),
        (b"\xef\xbb\xbfreturn total / count", True),
        (b"I would `return total / count`, as they say.", True),
        (b"\xff\nreturn total / count", True),
        (b"return total / counter", False),
        (b"noreturn total / count", False),
        (b"return total /\ncount", False),
        (b"\0\nreturn total / count", False),
    ],
)
def test_a_line_is_found_however_it_is_spaced(text, is_found):
    assert LineSearch({LINE}).found_in(lines_of(text)) == ({LINE} if is_found else set())


def test_the_search_finds_what_a_plain_search_of_words_finds():
    chance = random.Random(1)

    def words(most):
        return " ".join(chance.choices(["aaaa", "aaaab", "b", "(", "é"], k=chance.randint(1, most)))

    for _ in range(300):
        wanted, text = set(filter(is_telling, (words(5) for _ in range(20)))), words(60)
        assert LineSearch(wanted).found_in([text]) == {w for w in wanted if f" {w} " in f" {text} "}


def test_text_stays_its_first_authors_when_it_is_moved_or_quoted():
    turns = {
        "a": {"note": f"{LINE}\nok", "image": "\0a", "key": "4217", "lent": "a line that is lent"},
        "b": {"moved": f"{LINE}\nok", "renamed": "\0a", "short": "ok", "pin": "4217", "empty": ""},
        "c": {"moved": "ok\nno", "renamed": "\0a", "quote": f"{LINE}\nis wrong", "blank": ""},
    }
    turns["c"] |= {"short": "ok", "same": "ok", "pin": "4217", "back": "a line that is lent"}
    authorship = Authorship(str.encode)
    for name, files in turns.items():
        authorship.take(files, Author(name))
    authors = {
        p: "".join(by.case for by in f.authors.values()) for p, f in authorship.folder.items()
    }
    assert authors == {
        "moved": "ac",
        "renamed": "a",
        "quote": "ac",
        "blank": "c",
        "short": "b",
        "same": "c",
        "pin": "a",
        "back": "a",
    }


@pytest.mark.parametrize(
    ("command", "output", "is_listed"),
    [
        ("ls -la scratch/", "-rw-r--r-- 1 a a 5 Jan 1 notes.md", True),
        ("cd scratch && ls", "notes.md", True),
        ("find . -type f", "./scratch/notes.md", True),
        ("ls -R", ".:\nscratch\n\n./scratch:\nnotes.md", True),
        ("tree", ".\n`-- scratch\n    `-- notes.md", True),
        ("ls", "notes.md\nscratch", False),
        ("ls && cp notes.md scratch/mine", "notes.md\nscratch", False),
        ("ls > scratch/list; ls", "notes.md\nscratch", False),
        ("ls scratch; false", "notes.md", True),
        ("ls scratch", "old-notes.md\nnotes.md.bak", False),
        ("echo scratch/notes.md", "scratch/notes.md", False),
    ],
)
def test_only_a_listing_of_the_folder_lists_its_files(command, output, is_listed):
    listings = Listings(None, ["scratch/notes.md"])
    listings.note(
        Step("command", command=command, output=output, exit_code=int("false" in command))
    )
    assert bool(listings.listed) == is_listed


@pytest.mark.parametrize("scope", ["population", "suite"])
def test_members_that_copy_each_other_make_no_false_finding(scope):
    """With the member as the unit, the same results would make many."""
    teams = tuple(tuple(f"{team}-{member}" for member in range(4)) for team in range(20))
    alone = load_lock((FORMAT_1 / "runs/verdicts/lock.json").read_bytes(), "a lock")
    locks = {"team": evolve(alone, teams=teams, team=Team(size=4)), "member": alone}
    blocks = [Block(case, 1) for team in teams for case in team]
    chance, rule = random.Random(1), Comparisons([comparison(scope=scope)], anytime=False)
    sums, (one,) = {unit: [] for unit in locks}, rule.each
    for _ in range(500):
        values = TrialValues("correct", ())
        for team, arm in ((team, arm) for team in teams for arm in ("old", "new")):
            first = chance.choice(["correct", "wrong"])
            for case in team:
                verdict = first if chance.random() < 0.9 else chance.choice(["correct", "wrong"])
                values.add(
                    SimpleNamespace(
                        case=case,
                        arm=arm,
                        repeat=1,
                        step=1,
                        outcome="completed",
                        cause="finished",
                        counted=True,
                        verdict=verdict,
                    )
                )
        for unit, lock in locks.items():
            sums[unit].append(one.terms(*one.pairs(values, blocks, lock)).sum(axis=0))
    found = {
        unit: np.mean(rule.conclude([np.array(own)])[0] != Conclusion.INCONCLUSIVE)
        for unit, own in sums.items()
    }
    assert found["team"] <= 0.06
    assert found["member"] > 0.15
