"""What the layout promises, beyond the floors that import-linter holds."""

import re

import pytest

from harness import agents
from harness.agents import agent_named
from support import ROOT

PACKAGE = ROOT / "harness"


def naming(pattern):
    paths = (path for path in PACKAGE.rglob("*.py") if "legacy" not in path.parts)
    return {
        path.relative_to(PACKAGE).as_posix()
        for path in paths
        if re.search(pattern, path.read_text(), re.I)
    }


@pytest.mark.parametrize(
    "name", [name for name in agents.AGENTS if agent_named(name).facts.executable]
)
def test_an_agents_name_is_only_in_its_adapter_and_in_revision_names(name):
    # Two of the names are also those of families of models, which the gateway knows.
    paths = naming(rf"\b{name}\b(?![\w-]*-v\d)") if name != "gemini" else naming('"gemini"')
    paths.discard("gateway/models.py")
    if name == "claude":
        paths.remove("agents/copilot.py")  # it loads that agent's guides and skills too
    assert {tuple(re.split("[/.]", path)[:2]) for path in paths} == {
        ("agents", name),
        ("agents", "__init__"),
    }


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, as on Debian 12, `re` matches that wrongly. An atomic group is the same."""
    assert not naming(r"\)[*+?]\+")
