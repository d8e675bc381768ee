"""What the imports of public benchmarks share: each task is kept, or refused by name."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.base.errors import InputError
from harness.base.words import counted_noun, some
from harness.plans.corpus import VARIABLE, parse_corpus
from harness.records.corpus import Case
from harness.records.plan import EnvironmentPlan, Network, Party
from harness.tools.importers.new_study import Dropped, Imported, NewStudy, as_line


class RefusedError(Exception):
    """Why one task cannot be run as its benchmark would run it."""


def network_for(given: Sequence[str]) -> Network:
    if unknown := set(given) - {"agent", "grader"}:
        raise InputError(f"the network can be given to agent or grader, not to {min(unknown)!r}")
    return Network(agent="agent" in given, grader="grader" in given)


class Benchmark:
    """The tasks so far. Each has a folder under `corpus/NAME`, and an environment of its own."""

    def __init__(self, study: NewStudy, folder: Path) -> None:
        self.cases: list[Case] = []
        self.environments: dict[str, EnvironmentPlan] = {}
        self.dropped: list[Dropped] = []
        self._study, self._folder = study, folder
        self._taken: set[str] = set()

    @classmethod
    @contextmanager
    def begun(cls, study: NewStudy) -> Iterator["Benchmark"]:
        with tempfile.TemporaryDirectory() as folder:
            yield cls(study, Path(folder))

    def place_for(self, name: str) -> str:
        """The task's folder, from the corpus's."""
        folder = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).lstrip(".")[:200] or "_"
        if folder.lower() in self._taken:
            raise RefusedError(f"another task has the name {name} already")
        return f"{self._study.name}/{folder}"

    def keep(
        self, case: Case, environment: EnvironmentPlan, write_files: Callable[[Path], object]
    ) -> None:
        """The case's `origin` is its place."""
        try:
            parse_corpus(as_line(case).encode(errors="surrogatepass"), "as a case")
        except InputError as error:
            raise RefusedError(str(error)) from error
        for name, value in environment.env.items():
            if not VARIABLE.fullmatch(name) or "\0" in value:
                raise RefusedError(f"no program could be given its variable {name!r}")
        folder = str(case.origin).rpartition("/")[2]
        write_files(self._folder / folder)
        self._taken.add(folder.lower())
        self.cases.append(case)
        self.environments[case.id] = environment

    def lacking_network(self, who: Party, network: Network) -> list[str]:
        """The tasks that would have it under their own benchmark."""
        return [
            name
            for name, terms in self.environments.items()
            if terms.live and who not in (*terms.live.offline, *network.within(terms.live))
        ]

    def write(self, instructions: str, network: Network, warnings: Sequence[str]) -> Imported:
        study = self._study
        if not self.cases:
            reasons = "".join(f"\n{drop.source}: {drop.reason}" for drop in self.dropped)
            raise InputError(f"no task can be imported, so nothing was written\n{reasons}")
        study.write(self.cases, self._folder, self.environments, instructions, network)
        return Imported(
            corpus=study.corpus,
            plan=study.plan,
            cases=tuple(case.id for case in self.cases),
            dropped=tuple(self.dropped),
            warnings=tuple(warnings),
        )


def these_tasks(names: Sequence[str]) -> str:
    return f"{counted_noun(len(names), 'task')} ({some(names)})"
