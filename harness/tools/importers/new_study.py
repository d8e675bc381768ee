"""Writing an import's corpus and plan into a project. Nothing is ever overwritten."""

import json
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import tomlkit
from attrs import asdict, frozen

from harness import agents
from harness.agents import adapter_named
from harness.approval.preflight import broken_isolation
from harness.base import ceilings
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.base.words import suggestion
from harness.integrity.layout import RUN_ID, Layout
from harness.records.codec import without_defaults
from harness.records.corpus import Case
from harness.records.plan import Conditions, EnvironmentPlan, Network
from harness.sandbox.isolation import Isolation
from harness.tools import templates

_REPEATS = 3
_SECONDS_PER_CALL = 1_200
_TOKENS_PER_CALL = 3_000_000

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
executable = {executable}
model = {model}
isolation = {isolation}

[provider]
url = {url}
key_env = {key_env}

{design}
[keep]
transcripts = true

# These are ceilings, and no forecast. Give `usd` a number, and freeze proposes the prices.
[limits]
calls = {calls}
seconds = {seconds}
seconds_per_call = {seconds_per_call}
tokens = {tokens}
tokens_per_call = {tokens_per_call}
usd = "unpriced"
{tail}"""
_COMPARISON = """\
# Say here how the arms differ. These are examples:
#   files = { "AGENTS.md" = "../guides/short.md" }
#   mcp.notes = { command = ["../bin/notes-server"] }
#   instructions = "Run the tests before you finish."
[arms.control]

[arms.treatment]

[comparison]
control = "control"
treatment = "treatment"
require = "better"
"""
_NETWORK = """\
# Who gets the network, where a task does not forbid it. The provider's key stays in the gateway.
[network]
agent = {agent}
grader = {grader}
"""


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
    """Its cases name their files from the corpus's folder, under `name`."""

    def __init__(self, layout: Layout, key_path: Path, name: str, agent: str | None) -> None:
        if not RUN_ID.fullmatch(f"{name}-01") or not RUN_ID.fullmatch(name):
            raise InputError(f"--name {name!r}: use up to 90 letters, digits and . _ -")
        self.layout, self.name, self._key_path = layout, name, key_path
        self.files = layout.root / "corpus" / name
        self.corpus = self.files.with_name(f"{name}.jsonl")
        self.plan = layout.plans / f"{name}.toml"
        self._refuse_to_overwrite()
        starters = {n: s for n in agents.NAMES if (s := adapter_named(n).starter)}
        self._agent = agent or next(n for n, starter in starters.items() if starter.is_default)
        if self._agent not in starters:
            raise InputError(f"--agent {agent!r}: {suggestion(self._agent, starters)}")
        self._starter = starters[self._agent]

    @cached_property
    def why_not_isolated(self) -> str | None:
        wanted = Isolation.find(Conditions(adapter=self._agent, isolation="bubblewrap"))
        return wanted.problem or next(broken_isolation([wanted]), None)

    @property
    def isolation(self) -> str:
        """For cases that bring no image."""
        return "process" if self.why_not_isolated else "bubblewrap"

    def write(
        self,
        cases: Sequence[Case],
        files: Path,
        environments: Mapping[str, EnvironmentPlan],
        instructions: str,
        network: Network | None = None,
    ) -> None:
        """`files` is the folder that becomes `corpus/NAME`.

        With `network` the plan is for a benchmark: it has one arm, and containers.
        """
        self._refuse_to_overwrite()
        text = self._plan_text(cases, environments, instructions, network)
        if len(text.encode()) > ceilings.PLAN_BYTES:
            raise InputError(
                f"{len(cases):,} cases are too many for one plan; import them in parts"
            )
        for folder in (self.corpus.parent, self.plan.parent):
            folder.mkdir(parents=True, exist_ok=True)
        shutil.copytree(files, self.files, symlinks=True)
        with self.corpus.open("x", encoding="utf-8") as corpus:
            corpus.writelines(f"{as_line(case)}\n" for case in cases)
        with self.plan.open("x", encoding="utf-8") as plan:
            plan.write(text)
        if not self.layout.signers.exists():
            templates.initialise(self.layout, self._key_path, None)

    def _refuse_to_overwrite(self) -> None:
        for path in (self.corpus, self.plan, self.files):
            if path.exists() or path.is_symlink():
                raise InputError(f"{shown(path)} exists; remove it, or choose another --name")

    def _plan_text(
        self,
        cases: Sequence[Case],
        environments: Mapping[str, EnvironmentPlan],
        instructions: str,
        network: Network | None,
    ) -> str:
        repeats, arms = (1, 1) if network else (_REPEATS, 2)
        trials = arms * repeats * len(cases)
        calls = trials + max(trials // 5, 1)
        grading = max(round(case.grader.seconds) if case.grader else 0 for case in cases)
        longest = max(round(case.seconds or _SECONDS_PER_CALL) for case in cases)
        values = {
            "run_id": f"{self.name}-01",
            "corpus": f"../corpus/{self.corpus.name}",
            "instructions": instructions,
            "repeats": repeats,
            "adapter": self._agent,
            "executable": adapter_named(self._agent).executable,
            "model": self._starter.model,
            "isolation": "container" if network else self.isolation,
            **without_defaults(self._starter.provider),
            "calls": calls,
            "seconds": min(calls * (longest + grading + 60 * bool(network)), 10**9),
            "seconds_per_call": _SECONDS_PER_CALL,
            "tokens": calls * _TOKENS_PER_CALL,
            "tokens_per_call": _TOKENS_PER_CALL,
        }
        # One at a time, since tomlkit takes long over a large table.
        tables = "".join(
            tomlkit.dumps({"environments": {name: without_defaults(terms)}}) + "\n"
            for name, terms in environments.items()
        )
        design, tail = tables + _COMPARISON, ""
        if network:
            allowed = {who: str(given).lower() for who, given in asdict(network).items()}
            design, tail = _NETWORK.format(**allowed), f"\n{tables.rstrip()}\n"
        written = {name: _toml(value) for name, value in values.items()}
        return _PLAN.format(design=design, tail=tail, **written)


def as_line(case: Case) -> str:
    return json.dumps(without_defaults(case), ensure_ascii=False, default=str)


def _toml(value: object) -> str:
    return f"{value:_}" if isinstance(value, int) else tomlkit.string(str(value)).as_string()
