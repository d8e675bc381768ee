"""`draft`: an agent that sees each fix and its tests writes the question, in a run of its own."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from attrs import Factory, frozen

from harness.analysis.verified import VerifiedRun, verified_run
from harness.approval.open_runs import open_run_of
from harness.base.disk import write_whole
from harness.base.words import shortened
from harness.integrity.layout import Layout
from harness.pins.cases import Inputs
from harness.pins.changes import CaseChanges
from harness.plans.plan_file import PlanFile, load_plan
from harness.records.codec import without_defaults
from harness.records.corpus import Case, Written
from harness.runner.session import RunResult
from harness.store.folder import RunFolder
from harness.tools.draft.study import plan_of_drafts, write_study
from harness.tools.vet import read_cases
from harness.tools.vet.repair import UnfairError, with_interface, without_giveaways
from harness.tools.vet.subject import Subject
from harness.verify.policy import Policy

_GIVES_UP = re.compile(
    r"(?:I'm |I am )?sorry\b"
    r"|I (?:can ?not|can't|could ?not|couldn't|am unable|was unable)"
    r"(?: to)? (?:read|access|find|open|help|see the)",
    re.IGNORECASE,
)


@frozen(kw_only=True)
class Drafted:
    """`run` is the run that was made or resumed, if any question needed one."""

    run: RunResult | None = None
    # By case: the file that now has the model's question, in place of the import's.
    written: dict[str, Path] = Factory(dict)
    # By case: the file with a draft for a question of the user's own, which is left as it is.
    proposed: dict[str, Path] = Factory(dict)
    # By case: why the model's question was not taken.
    refused: dict[str, str] = Factory(dict)
    # The cases whose questions the user has edited since the harness wrote them.
    edited: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.run is None or self.run.complete


def draft(layout: Layout, path: Path, run: Callable[..., RunResult], policy: Policy) -> Drafted:
    """`run` is `Project.run`. A run that is open, or was sealed by hand, is not paid for again."""
    file, own_plan = load_plan(path), plan_of_drafts(path)
    if own_plan.exists() and open_run_of(layout, own_plan):
        result = run(own_plan, resume=True)
    else:
        questions = _Questions(layout, file)
        if own_plan.exists():
            last = RunFolder(layout.runs / load_plan(own_plan).plan.run_id)
            taken = questions.take(verified_run(last, policy)) if last.path.exists() else Drafted()
            if taken.written or taken.proposed:
                return taken
        if not (cases := questions.wanted()):
            return Drafted(edited=questions.edited())
        write_study(layout, file, questions.inputs, cases)
        result = run(own_plan, approve=True)
    if not result.sealed:
        return Drafted(run=result)
    # The questions are read again, since the user may have edited some during the run.
    return _Questions(layout, file).take(verified_run(RunFolder(result.folder), policy), result)


class _Questions:
    def __init__(self, layout: Layout, file: PlanFile) -> None:
        self.inputs: Inputs = read_cases(layout, file)
        self._lines = self.inputs.path.read_bytes().split(b"\n")

    def edited(self) -> tuple[str, ...]:
        cases = self.inputs.chosen
        # A question that was emptied is one to be drafted again.
        asked = (case for case in cases if case.question)
        return tuple(
            c.id for c in asked if c.written and c.written.sha256 != Written.digest_of(c.question)
        )

    def wanted(self) -> list[Case]:
        """Those that no model has drafted and the user has not edited, and that have a fix."""
        edited = set(self.edited())
        new = (c for c in self.inputs.chosen if not (c.question and c.written and c.written.model))
        unedited = (c for c in new if c.id not in edited and not self._proposal_for(c).exists())
        return [case for case in unedited if (one := self._subject(case)).solution and one.tests]

    def take(self, run: VerifiedRun, result: RunResult | None = None) -> Drafted:
        drafted, wanted = (
            Drafted(run=result, edited=self.edited()),
            {c.id: c for c in self.wanted()},
        )
        texts: dict[Path, str] = {}
        for row in run.rows:
            case = wanted.get(row.case)
            if not (row.counted and case) or (case.written and case.written.run == run.lock.run_id):
                continue
            try:
                if row.cause != "finished" or row.answer_cut or not (row.answer or "").strip():
                    raise UnfairError(row.reason or "the agent wrote no question")
                if _GIVES_UP.match(str(row.answer).strip()):
                    raise UnfairError(f"the agent gave up: {shortened(str(row.answer))}")
                subject = self._subject(case)
                text = with_interface(subject, without_giveaways(subject, str(row.answer).strip()))
            except UnfairError as error:
                drafted.refused[case.id] = str(error)
                continue
            runtime = run.lock.arms[row.arm].runtime
            model = runtime.model_at(1) or runtime.adapter
            if self._mark(
                case, Written(sha256=Written.digest_of(text), model=model, run=run.lock.run_id)
            ):
                path = drafted.written[case.id] = self.inputs.resolve(str(case.question_file))
            else:
                path = drafted.proposed[case.id] = self._proposal_for(case)
            if case.id in drafted.written and case.question:
                texts[path.with_suffix(".imported.md")] = case.question
            texts[path] = text
        # The marks come first, so that no crash can leave a model's question without one.
        if drafted.written:
            write_whole(self.inputs.path.resolve(), b"\n".join(self._lines))
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, f"{text}\n".encode())
        return drafted

    def _mark(self, case: Case, written: Written) -> bool:
        """Change the case's line of the corpus, if the harness wrote its question."""
        if not (case.written and case.question_file):
            return False
        for number, line in enumerate(self._lines):
            with suppress(ValueError):
                stated = json.loads(line) if case.written.sha256.encode() in line else None
                if isinstance(stated, dict) and stated.get("id") == case.id:
                    stated["written"] = without_defaults(written)
                    self._lines[number] = json.dumps(stated, ensure_ascii=False).encode()
                    return True
        return False

    def _proposal_for(self, case: Case) -> Path:
        name = re.sub(r"[^\w-]+", "_", case.id)[:200]
        return self.inputs.path.with_name(f"{self.inputs.path.stem}-drafts") / f"{name}.md"

    def _subject(self, case: Case) -> Subject:
        return Subject.of(CaseChanges(self.inputs.trees_of, self.inputs.trees, case))
