"""What every grader provides. It gathers evidence about a submission, and a rule scores that."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from attrs import evolve, frozen

from harness.base import ceilings
from harness.base.digests import sha256
from harness.base.words import without_colours
from harness.grading.own_tests import OwnTests
from harness.grading.programs import GraderPrograms
from harness.processes.capture import Capture
from harness.processes.jobs import Launcher, ProcessExit
from harness.records import corpus
from harness.records.codec import decode, encode
from harness.records.corpus import Case, Expected
from harness.records.lock import Entry, Environment, Lock, Tree
from harness.records.rows import Ending, Grading, Observation, Patch, TestOutcomes
from harness.rooms.environments import Environments
from harness.rooms.making import Recipe, Room
from harness.rooms.workspace import Workspace
from harness.rules.grades import Grade, GradingRule, Work
from harness.rules.patterns import Searches
from harness.rules.roles import checks_graders, grading_rule
from harness.rules.run_files import Chunks, RunFiles
from harness.rules.trees import newer_than
from harness.sandbox.base import Sandbox, Session, Site

_SET_ASIDE_IN_A_ROW = 20
_SHOWN_LINES = 8


@frozen(kw_only=True)
class Solution:
    """A case's reference solution: files to put in the room, or a command to run in it."""

    files: Tree
    answer: str | None
    command: tuple[str, ...]
    env: Mapping[str, str]
    seconds: float


@frozen(kw_only=True)
class GraderTask:
    """How one case is graded."""

    rule: GradingRule
    terms: corpus.Grader
    # The pass mark, and the part of a reward that counts.
    scoring: Expected
    has_repository: bool
    environment: Environment | None
    hidden: Tree
    own_tests: OwnTests | None
    solution: Solution | None
    # The run has seen the reference solution pass, so a failure of the grader is the agent's.
    is_sound: bool

    @classmethod
    def of(cls, run_files: RunFiles, name: str) -> "GraderTask | None":
        """None if the case has no grader."""
        lock, case = run_files.lock, run_files.case(name)
        if (terms := case.grader) is None:
            return None
        expected = case.expected_under(lock.grading)
        rule = grading_rule(lock, expected)
        solution = Solution(
            files=run_files.tree_of(terms.solution),
            answer=terms.solution_answer,
            command=terms.solution_command,
            env=terms.solution_env,
            seconds=lock.seconds_for(name, next(iter(lock.arms))),
        )
        return cls(
            rule=rule,
            terms=terms,
            scoring=Expected(pass_at=expected.pass_at, reward_part=expected.reward_part),
            has_repository=case.repo is not None,
            environment=lock.environment_of(name),
            hidden=run_files.tree_of(terms.files),
            own_tests=OwnTests.of(run_files, case) if rule.needs_each_test else None,
            solution=solution if terms.has_solution else None,
            is_sound=checks_graders(lock) and can_be_solved(lock, case),
        )

    def for_a_call(self) -> "GraderTask":
        """The task without the answers that a call does not need, as it may go to another machine.

        Only a grader with the network needs the solution, to tell an outage from a failure.
        """
        is_online = self.environment is not None and self.environment.is_graded_online
        solution = self.solution if self.is_sound and is_online else None
        terms = evolve(self.terms, files=(), solution=(), solution_answer=None)
        terms = evolve(terms, solution_command=(), solution_env={})
        return evolve(self, terms=terms, solution=solution)

    @property
    def digests(self) -> set[str]:
        """The digests of the files that grading may need."""
        trees = (self.hidden, self.solution.files) if self.solution else (self.hidden,)
        return {entry.sha256 for tree in trees for entry in tree.files.values()}

    def grade(self, result: "GraderResult", patch: Patch | None = None) -> Grade:
        """What the lock's rule makes of a result that is in no row."""
        seen = Observation(ending=Ending("finished"), grading=result.stored(sha256), patch=patch)
        return self.grade_of(seen, lambda _: encode(result.tests))

    def grade_of(self, seen: Observation, read: Callable[[str], bytes]) -> Grade:
        work = Work(
            seen=seen,
            question="",
            expected=evolve(self.scoring, grader=self.terms),
            as_json=False,
            rubric=None,
            patterns=Searches(ceilings.PATTERN_SECONDS),
            read=read,
            has_repository=self.has_repository,
        )
        return self.rule.grade(work)

    def accepts_as_solved(self, grade: Grade) -> bool:
        """Whether a reference solution did well enough. A full score may be out of its reach."""
        states_a_score = self.terms.reward or self.terms.scored
        return bool(grade.passed or (states_a_score and grade.score))

    def own_failure(self, grading: Grading, *, is_sound: bool = False) -> str | None:
        """Why a result is the grader's failure, and not the agent's."""
        return self.rule.own_failure(grading, self.scoring.reward_part, is_sound=is_sound)


def work_of(solution: Solution | None) -> Observation:
    """What stands for an agent's work, its files aside, where no agent ran."""
    return Observation(ending=Ending("finished"), answer=solution.answer if solution else None)


def can_be_solved(lock: Lock, case: Case) -> bool:
    """Whether the case has a reference solution that is meant to pass."""
    return bool(case.grader and case.grader.has_solution) and case.id not in lock.impossible_cases


class Submission(NamedTuple):
    """A room that is ready to be graded, and the agent's final message."""

    site: Site
    room: Room
    tree: Tree
    # The time of its newest file.
    newest: int
    answer: str | None
    # The agent's own session, if it is still open.
    session: Session | None = None
    # The work as a patch, where that is graded in place of the room.
    patch: bytes | None = None
    # The task's artifacts, which a verifier of its own grades in place of the room.
    artifacts: Tree | None = None


class GraderResult(NamedTuple):
    ended: ProcessExit
    # The grader's stdout and stderr together.
    output: Capture
    tests: TestOutcomes | None = None
    scores: dict[str, float] | None = None
    # How the reference solution failed, where that ran in the agent's place.
    solution_failure: str = ""
    # Every test that was reported, even where `tests` is None since the exit status decides.
    reported: TestOutcomes | None = None
    set_aside: tuple[str, ...] = ()
    # What it wrote beside its reward, by path, and the paths that did not fit.
    files: Mapping[str, bytes] | None = None
    files_left_out: tuple[str, ...] = ()

    def with_output(self, problem: str) -> str:
        """A problem, followed by the end of the output.

        The heading of a traceback is left out, since it would look like a crash of the harness.
        """
        lines = without_colours(self.output.last_lines()).splitlines()
        shown = [line for line in lines if not line.startswith("Traceback (")][-_SHOWN_LINES:]
        return "\n  | ".join((problem, *shown))

    def stored(self, put: Callable[[bytes], str]) -> Grading:
        return Grading(
            exit_code=None if self.ended.timed_out else self.ended.exit_code,
            seconds=round(self.ended.seconds or 0, 6),
            output=self.output.keep(put),
            tests=None if self.tests is None else put(encode(self.tests)),
            scores=self.scores,
            set_aside=self.set_aside[:_SET_ASIDE_IN_A_ROW],
            files=self._stored_files(put),
        )

    def _stored_files(self, put: Callable[[bytes], str]) -> str | None:
        if not (self.files or self.files_left_out):
            return None
        named = (self.files or {}).items()
        entries = {path: Entry(sha256=put(data), bytes=len(data)) for path, data in named}
        return put(encode(Tree(files=entries, left_out=self.files_left_out)))


@frozen(kw_only=True)
class Grader(ABC):
    """The grader of one task, with what this machine lends it."""

    task: GraderTask
    sandbox: Sandbox
    environments: Environments
    programs: GraderPrograms
    chunks: Chunks
    workspace: Workspace
    launcher: Launcher

    @classmethod
    @abstractmethod
    def takes(cls, task: GraderTask) -> bool: ...

    @abstractmethod
    def collect(self, submission: Submission) -> GraderResult: ...

    @property
    def seconds(self) -> float:
        """The grader's own time limit, or what is left of the run's."""
        return min(self.task.terms.seconds, self.launcher.seconds_left)

    def without_an_agent(self, recipe: Recipe, solution: Solution | None) -> GraderResult:
        """Grade a room as it starts, or with a reference solution."""
        if solution:
            recipe = evolve(recipe, top=newer_than(solution.files, recipe.start.newest))
        with self.staged(recipe, work_of(solution)) as submission:
            return self.collect(submission)

    @contextmanager
    def staged(self, recipe: Recipe, work: Observation) -> Iterator[Submission]:
        """Make a room and the rest of a call's work, as a run stored them, into a submission."""
        with self.workspace.temporary_folder() as folder:
            around = self.environments.around(recipe.environment, folder)
            site = self.sandbox.site(around, os.environ)
            room = self.workspace.rooms.make(recipe, site.around, self.chunks)
            tree = room.staged.tree
            diff = b"".join(self.chunks(work.patch.diff.sha256)) if work.patch else None
            submission = Submission(site, room, tree, tree.newest, work.answer, patch=diff)
            if work.artifacts:
                listed = b"".join(self.chunks(work.artifacts))
                submission = submission._replace(artifacts=decode(Tree, listed, "the artifacts"))
            yield submission
