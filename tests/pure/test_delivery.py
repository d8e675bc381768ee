"""Recognising a guide or a skill in what a runtime sent."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.agents import agent_named
from harness.agents.evidence.delivery import Deliveries
from harness.agents.guides import Guide
from harness.base.digests import sha256
from harness.records.lock import Treatment

SHORT = "# Rules\n\nRun the quick checks first.\nUse port 8080.\n"
LONG = SHORT + "\n" + "Then write down what you changed, and why you did.\n" * 9
SKILL = "---\nname: ports\ndescription: >-\n  Finds the port: of\n  any service.\n---\nOpen it.\n"


def seen(arm, requests, path="AGENTS.md", **texts):
    """What a call of the arm records, by the arm that each text belongs to."""
    kind = "skill" if path.endswith("SKILL.md") else "guide"
    blobs = {sha256(text.encode()): text.encode() for text in texts.values()}
    listed = [
        Treatment(kind=kind, name=path, arms=(name,), sha256=sha256(text.encode()))
        for name, text in texts.items()
    ]
    deliveries = Deliveries(agent_named("codex"), arm, listed, (), blobs.get)
    for request in requests:
        deliveries.take([request], ())
    return {d.arms[0]: (d.offered, d.in_part, d.used) for d in deliveries.result(set(), [])}


@pytest.mark.parametrize(
    "framed",
    [
        lambda text: f"<INSTRUCTIONS>\n{text.strip()}\n</INSTRUCTIONS>",
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "".join(f"{n}\t{line}\n" for n, line in enumerate(text.split("\n"), 1)),
        json.dumps,
    ],
)
def test_a_guide_is_known_in_any_frame(framed):
    assert seen("new", [framed(LONG)], new=f"\ufeff<!-- a note -->\n{LONG}")["new"][0] is True
    assert seen("new", [framed(SHORT)], new=SHORT.replace("8080", "9090"))["new"][0] is False


def test_a_guide_that_is_a_part_of_another_is_told_from_it():
    both = {"short": SHORT, "long": LONG}
    assert seen("long", [LONG], **both) == {
        "short": (False, False, None),
        "long": (True, False, None),
    }
    assert seen("short", [SHORT], **both)["long"][0] is False
    assert seen("short", [LONG], **both)["long"][0] is True
    assert seen("long", [LONG[:-60]], **both)["long"][:2] == (True, True)


def test_what_was_not_seen_is_unknown():
    assert seen("new", [], new=SHORT)["new"][0] is None
    assert seen("old", [], new=SHORT)["new"][0] is None
    assert seen("old", ["Be brief, and be right."], new="Be brief")["new"][0] is None


def test_a_skill_is_offered_by_its_description_or_its_name_and_used_by_its_body():
    path, listed = ".agents/skills/ports/SKILL.md", "- ports: Finds the port: of any service."
    assert seen("new", [listed], path, new=SKILL)["new"] == (True, False, False)
    assert seen("new", ["- ports: (file: a)"], path, new=SKILL)["new"] == (True, True, False)
    assert seen("new", ["It has many ports."], path, new=SKILL)["new"] == (False, False, False)
    assert seen("new", [listed, SKILL], path, new=SKILL)["new"] == (True, False, True)


@given(st.text("-\n\r :'\"a>", max_size=20), st.sampled_from(["\n", "\r\n"]))
def test_any_front_matter_can_be_read(junk, newline):
    guide = Guide("a/SKILL.md", f"---\nname: 'a b'\nx{junk}\n---\nbody".replace("\n", newline))
    assert guide.stated("name") == "a b"
    assert guide.lacks("name") is None
    assert "description" in guide.lacks("name", "description")


def test_a_tool_belongs_to_the_server_with_the_longest_name():
    listed = [Treatment(kind="server", name=name, arms=(name,)) for name in ("notes", "notes_v2")]
    deliveries = Deliveries(agent_named("opencode"), "notes_v2", listed, ["notes_v2"], None)
    deliveries.take([], ["notes_v2_search"])
    assert [one.offered for one in deliveries.result(set(), [])] == [False, True]
