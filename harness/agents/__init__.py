"""An adapter describes a launch, and turns a runtime's output into neutral steps.

Each is one file or package, and one line of `AGENTS`.
"""

import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Literal

from harness.agents.guides import AGENTS_MD, SKILL_FILE
from harness.base.errors import EvidenceError
from harness.base.globs import Globs
from harness.records.codec import UPGRADE
from harness.records.lock import Arm, Lock

if TYPE_CHECKING:
    from harness.agents.base import Agent

# Each is imported on first use.
AGENTS = {
    "acp": "harness.agents.acp:Acp",
    "baseline": "harness.agents.baseline:Baseline",
    "chat": "harness.agents.chat:Chat",
    "claude": "harness.agents.claude:Claude",
    "codex": "harness.agents.codex:Codex",
    "command": "harness.agents.command:Command",
    "copilot": "harness.agents.copilot:Copilot",
    "external": "harness.agents.external:External",
    "gemini": "harness.agents.gemini:Gemini",
    "opencode": "harness.agents.opencode:Opencode",
}
_GUIDES_OF_OTHER_AGENTS = ("AGENT.md", ".cursorrules", ".windsurfrules", ".clinerules")


def require_agents(lock: Lock) -> None:
    """Raise if the lock names an agent that this harness does not have."""
    for arm in lock.arms.values():
        agent_named(arm.runtime.adapter)


@cache
def agent_named(name: str) -> "Agent":
    if name not in AGENTS:
        raise EvidenceError(
            f"this harness does not have the adapter {name!r:.60}; {UPGRADE}",
            code="unknown-adapter",
        )
    agent: Agent = pkgutil.resolve_name(AGENTS[name])()
    return agent


def every_agent() -> list["Agent"]:
    return [agent_named(name) for name in AGENTS]


@cache
def instruction_files() -> frozenset[str]:
    """What any runtime would load from a folder above its room."""
    return frozenset(path for agent in every_agent() for path in agent.facts.inherited_files)


def kind_of(path: str) -> Literal["guide", "skill"] | None:
    """What a file was meant to be, even where no runtime would find it."""
    name = path.rpartition("/")[2].lower()
    if name == SKILL_FILE.lower():
        return "skill"
    is_guide = name in _guide_names() or (name.endswith(".md") and _loadable().match(path))
    return "guide" if is_guide else None


def why_not_loaded(arm: Arm, path: str, room: Mapping[str, str]) -> str | None:
    """What keeps a guide or a skill from the arm's model, and the fix. `room` has their texts."""
    agent = agent_named(arm.runtime.adapter)
    # Where its own guide is a link to this one, it is loaded under that name.
    is_a_copy = room[path] in map(room.get, agent.facts.own_guides)
    if path == AGENTS_MD and arm.loads_agents_md and not is_a_copy:
        return None
    return agent.why_not_loaded(path, room)


def may_be_loaded(path: str) -> bool:
    return kind_of(path) is not None or _loadable().match(path)


@cache
def _guide_names() -> frozenset[str]:
    paths = (*instruction_files(), *_GUIDES_OF_OTHER_AGENTS)
    return frozenset(path.rpartition("/")[2].lower() for path in paths)


@cache
def _loadable() -> Globs:
    every = (globs for agent in every_agent() for globs in agent.facts.loadable.values())
    return Globs(dict.fromkeys(pattern for globs in every for pattern in globs.patterns))
