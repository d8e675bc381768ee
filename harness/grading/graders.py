"""The graders, and what one arm has for them. Each is one file, and one line of `GRADERS`.

Whatever runs a grader gets it here, so that the same room always gets the same grade.
"""

from collections.abc import Iterable
from pathlib import Path

from attrs import frozen

from harness.grading.base import Grader, GraderTask
from harness.grading.commands import CommandGrader
from harness.grading.live import LiveGrader
from harness.grading.programs import GraderPrograms, grader_commands
from harness.integrity.layout import Layout
from harness.processes.jobs import Launcher
from harness.records.corpus import Case
from harness.records.lock import Lock
from harness.rooms.environments import Environments
from harness.rooms.workspace import Workspace
from harness.rules.run_files import Chunks
from harness.sandbox.base import Sandbox
from harness.sandbox.hiding import hiding
from harness.sandbox.kinds import pinned_sandbox

# The first that takes a task grades it.
GRADERS: tuple[type[Grader], ...] = (
    LiveGrader,
    CommandGrader,
)


@frozen
class Graders:
    """One arm's sandbox, and the programs and environments that this machine has for it."""

    sandbox: Sandbox
    found: GraderPrograms
    environments: Environments

    @classmethod
    def of_a_finished_run(
        cls,
        lock: Lock,
        arm: str,
        cases: Iterable[Case],
        base: Path,
        store: Path | None,
        layout: Layout,
        answers: Iterable[Path] = (),
    ) -> "Graders":
        """The graders with this machine's programs, in the very image that the lock pins."""
        runtime, environments = lock.arms[arm].runtime, Environments(lock.environments, store)
        found = GraderPrograms(runtime, grader_commands(cases, lock.starts, environments), base)
        answers = [*answers, *found.scripts_in(layout.root)]
        return cls(hiding(pinned_sandbox(lock, arm), layout, answers), found, environments)

    def problem(self, environment: str | None) -> str | None:
        """What this machine lacks for grading in one of the environments."""
        terms = self.environments.terms[environment] if environment else None
        for problem in self.sandbox.problems(terms and terms.for_grading):
            return problem.message
        return self.environments.problem(environment)

    def grader(
        self, task: GraderTask, chunks: Chunks, workspace: Workspace, launcher: Launcher
    ) -> Grader:
        kind = next(kind for kind in GRADERS if kind.takes(task))
        return kind(
            task=task,
            sandbox=self.sandbox,
            environments=self.environments,
            programs=self.found,
            chunks=chunks,
            workspace=workspace,
            launcher=launcher,
        )
