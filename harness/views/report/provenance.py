"""Where a run comes from, in words, and the commands that verify and repeat it."""

import shlex
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from attrs import evolve

from harness.analysis.figures import Analysis
from harness.analysis.other_runs import Replication
from harness.analysis.verified import VerifiedRun
from harness.base.words import counted_noun, some
from harness.integrity.approvals import extension_changes
from harness.records.wording import in_brief
from harness.views.report.findings import Findings


def background(run: VerifiedRun, analysis: Analysis) -> Iterator[str]:
    """The run that this one repeats, the earlier ones, and what changed while it was open."""
    if analysis.replicates:
        yield repetition(analysis.replicates)
    if run.lock.lineage:
        yield f"The lock names {in_brief(run.lock.lineage)}."
    yield from _upgrades(run)


def repetition(found: Replication) -> str:
    sentences = [f"This run repeats {found.run_id}."]
    if differing := [pin.pin for pin in found.pins if not pin.same]:
        pins = counted_noun(len(found.pins), "pin")
        sentences.append(f"Of its {pins}, these differ: {some(differing)}.")
    else:
        sentences.append("Every pin is the same, the run id aside.")
    if others := [one.name for one in found.other_differences]:
        sentences.append(f"These prompts and settings differ: {some(others)}.")
    in_both = [one for one in found.cases if one.there and one.here]
    same = sum(one.there == one.here for one in in_both)
    pairs = counted_noun(len(in_both), "pair")
    verdicts = f"The verdicts are the same for {same:,} of {pairs} of a case and an arm"
    if lacking := len(found.cases) - len(in_both):
        verdicts += f"; {lacking:,} more failed or are missing in one run or both"
    return " ".join((*sentences, f"{verdicts}."))


def _upgrades(run: VerifiedRun) -> Iterator[str]:
    """A sentence for each change of the lock that an extension of the approval signed."""
    for earlier, later in pairwise(signed.predicate for signed in run.folder.approvals()):
        if changes := extension_changes(run.lock, earlier, evolve(later, limits=earlier.limits)):
            upgraded = any(change.name == "harness" for change in changes)
            listed = "; ".join(change.change for change in changes)
            yield (
                f"The {'harness' if upgraded else 'plan'} changed in mid-run, as approved on "
                f"{later.approved_at:%Y-%m-%d %H:%M %Z} ({listed})."
            )


def patch_state(run: VerifiedRun) -> str:
    commit, patch = run.lock.pin("commit"), run.lock.pin("patch")
    if commit is None or commit.version is None:
        return "unknown, as no git commit is pinned"
    text = f"clean at commit {commit.version[:12]}"
    if patch and patch.parts:
        text = (
            f"{counted_noun(len(patch.parts), 'file')} differed from commit {commit.version[:12]}"
        )
    if made := [row.patch for row in run.rows if row.patch]:
        text += f"; the command changed {counted_noun(len(made[-1].files), 'file')}"
    return text


def remarks(found: Findings) -> Iterator[str]:
    """What stands beside the checks: the platform, the gaps in the evidence, and the reviews."""
    run = found.run
    if project := run.folder.project():
        yield f"The run began on {project.platform}."
    if run.lock.lineage == ():
        yield (
            "The project's ledger knew no earlier run of this plan or corpus, which does not show "
            "that there was none."
        )
    for gap in found.gaps:
        yield f"The run has no evidence of {gap}."
    for review, signer in run.reviews:
        yield f"{signer} reviewed call {review.call} as {review.label}. {review.note}"


def commands_at_home(found: Findings) -> Iterator[str]:
    run = found.run
    folder = shlex.quote(f"runs/{run.lock.run_id}")
    yield "# In the project that holds the run:"
    yield f"harness verify {folder}" + (" --allow-withheld" if run.withheld else "")
    if found.extras.repeat_command:
        yield shlex.join(found.extras.repeat_command)
        return
    plan = _plan(run)
    lock = shlex.quote(f"plans/{Path(plan).stem}.lock.json")
    yield f"harness freeze {shlex.quote(plan)} --next"
    yield f"harness diff {folder} {lock}"
    yield f"harness run {shlex.quote(plan)} --approve"


def commands_elsewhere(found: Findings) -> Iterator[str]:
    run, name = found.run, found.lock.run_id
    yield "# Anywhere else, with its archive. Have its author confirm each fingerprint."
    arguments = [f"{name}.tar.gz"]
    if run.needs_list_of_keys:
        arguments += ["--signers", f"{name}.allowed_signers"]
    for signer in run.signers:
        arguments += ["--fingerprint", signer.fingerprint]
    if run.lock.timestamp:
        yield "# Get tsa.pem from the time authority itself."
        arguments += ["--roots", "tsa.pem"]
    if run.withheld:
        arguments.append("--allow-withheld")
    yield f"harness verify {shlex.join(arguments)}"
    if not found.extras.repeat_command:
        folder = shlex.quote(f"{name}-again")
        yield f"harness replicate {shlex.join(arguments)} --into {folder}"
        yield f"harness -C {folder} run {shlex.quote(_plan(run))} --approve"


def _plan(run: VerifiedRun) -> str:
    pin, project = run.lock.pin("plan"), run.folder.project()
    return str(Path(project.plan_folder if project else "plans", pin.name if pin else "PLAN.toml"))
