"""Gathering an import's cases, and writing its corpus and plan. Nothing is ever overwritten."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import tomlkit
from attrs import frozen

from harness import agents
from harness.agents import agent_named
from harness.base import ceilings
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.base.words import suggestion
from harness.integrity.layout import RUN_ID, Layout
from harness.plans.corpus import VARIABLE, parse_corpus
from harness.records.codec import without_defaults
from harness.records.corpus import Case
from harness.records.plan import EnvironmentPlan
from harness.tools import templates

_SECONDS_PER_CALL = 1_200
_TOKENS_PER_CALL = 3_000_000
_SECONDS_TO_START_A_CONTAINER = 60

_PLAN = """\
version = 1
run_id = {run_id}
kind = "study"
corpus = {corpus}
instructions = {instructions}
repeats = {repeats}
retries = 1

[runtime]
adapter = {adapter}
install = "latest"  # or an exact version; the lock pins the one that is installed
model = {model}
preset = "shipped"  # the agent's own effort, tools and cap, which `approve` shows
isolation = {isolation}

[provider]
url = {url}
key_env = {key_env}

{middle}
# These are ceilings, and no forecast. Give `usd` a number, and freeze proposes the prices.
[limits]
calls = {calls}
seconds = {seconds}
seconds_per_call = {seconds_per_call}
tokens = {tokens}
tokens_per_call = {tokens_per_call}
usd = "unpriced"
"""
_NETWORK = """\
# Who gets the network, where a task does not forbid it. The provider's key stays in the gateway.
[network]
agent = {agent}
grader = {grader}
"""


class DropError(Exception):
    """Why one candidate, such as a commit or a task, gives no case."""


@frozen
class Dropped:
    source: str
    reason: str


@frozen(kw_only=True)
class Imported:
    """The ids of the cases that were kept, and why each other candidate was not."""

    corpus: Path
    plan: Path
    cases: tuple[str, ...]
    dropped: tuple[Dropped, ...]
    warnings: tuple[str, ...]


class NewStudy:
    """An import in progress. Inside its `with` block, `staging` stands for the corpus's folder."""

    def __init__(self, layout: Layout, key_path: Path, name: str, agent: str | None) -> None:
        if not RUN_ID.fullmatch(f"{name}-01") or not RUN_ID.fullmatch(name):
            raise InputError(
                f"--name {name!r}: use up to 90 letters, digits and . _ -", code="bad-name"
            )
        self.layout, self.name, self._key_path = layout, name, key_path
        self.files = layout.root / "corpus" / name
        self.corpus = self.files.with_name(f"{name}.jsonl")
        self.plan = layout.plans / f"{name}.toml"
        self._refuse_to_overwrite()
        self.agent = _agent_named(agent)
        self.cases: list[Case] = []
        self.environments: dict[str, EnvironmentPlan] = {}
        self.dropped: list[Dropped] = []
        self._places: list[str] = []

    def __enter__(self) -> Self:
        self._temporary = tempfile.TemporaryDirectory()
        self.staging = Path(self._temporary.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary.cleanup()

    def keep(self, case: Case, place: str) -> None:
        """`place` is the folder under `staging` that has the case's files."""
        self.cases.append(case)
        self._places.append(place)

    def drop(self, source: str, reason: object) -> None:
        self.dropped.append(Dropped(source, str(reason)))

    def environment_tables(self) -> str:
        # One at a time, since tomlkit takes long over a large table.
        return "".join(
            tomlkit.dumps({"environments": {name: without_defaults(terms)}}) + "\n"
            for name, terms in self.environments.items()
        )

    def write(self, plan_text: str, warnings: Sequence[str]) -> Imported:
        self._refuse_to_overwrite()
        if len(plan_text.encode()) > ceilings.PLAN_BYTES:
            raise InputError(
                f"{len(self.cases):,} cases are too many for one plan; import them in parts",
                code="too-many-cases",
            )
        self.plan.parent.mkdir(parents=True, exist_ok=True)
        self.files.mkdir(parents=True)
        for place in self._places:
            shutil.copytree(self.staging / place, self.corpus.parent / place, symlinks=True)
        with self.corpus.open("x", encoding="utf-8") as corpus:
            corpus.writelines(f"{_as_line(case)}\n" for case in self.cases)
        with self.plan.open("x", encoding="utf-8") as plan:
            plan.write(plan_text)
        if not self.layout.signers.exists():
            templates.set_up(self.layout, self._key_path)
        return Imported(
            corpus=self.corpus,
            plan=self.plan,
            cases=tuple(case.id for case in self.cases),
            dropped=tuple(self.dropped),
            warnings=tuple(warnings),
        )

    def plan_text(
        self, instructions: str, isolation: str, *, arms: int, repeats: int, middle: str
    ) -> str:
        """`middle` has the plan's own tables, as TOML. They follow `[provider]`."""
        agent = agent_named(self.agent)
        assert agent.facts.starter is not None
        trials = arms * repeats * len(self.cases)
        calls = trials + max(trials // 5, 1)  # a fifth more, for retries
        grading = max(round(case.grader.seconds) if case.grader else 0 for case in self.cases)
        working = max(round(case.seconds or _SECONDS_PER_CALL) for case in self.cases)
        starting = _SECONDS_TO_START_A_CONTAINER if isolation == "container" else 0
        values = {
            "run_id": f"{self.name}-01",
            "corpus": f"../corpus/{self.corpus.name}",
            "instructions": instructions,
            "repeats": repeats,
            "adapter": self.agent,
            "model": agent.facts.starter.model,
            "isolation": isolation,
            **without_defaults(agent.facts.starter.provider),
            "calls": calls,
            "seconds": min(calls * (working + grading + starting), 10**9),
            "seconds_per_call": _SECONDS_PER_CALL,
            "tokens": calls * _TOKENS_PER_CALL,
            "tokens_per_call": _TOKENS_PER_CALL,
        }
        written = {name: _toml(value) for name, value in values.items()}
        return _PLAN.format(middle=middle, **written)

    def _refuse_to_overwrite(self) -> None:
        for path in (self.corpus, self.plan, self.files):
            if path.exists() or path.is_symlink():
                raise InputError(
                    f"{shown(path)} exists; remove it, or choose another --name", code="name-in-use"
                )


class Benchmark:
    """A study of a public benchmark: one arm, and a container of its own for each task."""

    def __init__(self, study: NewStudy, network: Sequence[str]) -> None:
        """`network` names those who get it."""
        if unknown := set(network) - {"agent", "grader"}:
            raise InputError(
                f"the network can be given to agent or grader, not to {min(unknown)!r}",
                code="unknown-party",
            )
        self._study, self._network = study, network
        # In lower case, since a file system may ignore it.
        self._taken: set[str] = set()

    def place_for(self, name: str) -> str:
        """The folder for a task's files, from the corpus's folder."""
        folder = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).lstrip(".")[:200] or "_"
        place = f"{self._study.name}/{folder}"
        if place.lower() in self._taken:
            raise DropError(f"another task has the name {name} already")
        return place

    def keep(
        self, case: Case, environment: EnvironmentPlan, write_files: Callable[[Path], object]
    ) -> None:
        """The case's `origin` is its place, which `write_files` makes and fills."""
        try:
            parse_corpus(_as_line(case).encode(errors="surrogatepass"), "as a case")
        except InputError as error:
            raise DropError(str(error)) from error
        for name, value in environment.env.items():
            if not VARIABLE.fullmatch(name) or "\0" in value:
                raise DropError(f"no program could be given its variable {name!r}")
        place = str(case.origin)
        write_files(self._study.staging / place)
        self._taken.add(place.lower())
        self._study.keep(case, place)
        self._study.environments[case.id] = environment

    def write(self, instructions: str, warnings: Sequence[str]) -> Imported:
        study = self._study
        if not study.cases:
            reasons = "".join(f"\n{drop.source}: {drop.reason}" for drop in study.dropped)
            raise InputError(
                f"no task can be imported, so nothing was written\n{reasons}",
                code="nothing-imported",
            )
        allowed = {who: json.dumps(who in self._network) for who in ("agent", "grader")}
        network = _NETWORK.format(**allowed)
        plan = study.plan_text(instructions, "container", arms=1, repeats=1, middle=network)
        return study.write(f"{plan}\n{study.environment_tables().rstrip()}\n", warnings)


def _agent_named(name: str | None) -> str:
    """An import's plan can name any adapter that has a starter: a model and its provider."""
    starters = {}
    for known in agents.AGENTS:
        if starter := agent_named(known).facts.starter:
            starters[known] = starter
    if not name:
        return next(known for known, starter in starters.items() if starter.is_default)
    if name not in starters:
        raise InputError(f"--agent {name!r}: {suggestion(name, starters)}", code="unknown-agent")
    return name


def _as_line(case: Case) -> str:
    return json.dumps(without_defaults(case), ensure_ascii=False, default=str)


def _toml(value: object) -> str:
    return f"{value:_}" if isinstance(value, int) else tomlkit.string(str(value)).as_string()
