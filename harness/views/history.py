"""Where a run comes from, in words: its platform, the earlier runs, and the run that it repeats."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from harness.analysis.figures import Analysis
from harness.analysis.replication import Replication
from harness.analysis.verified import VerifiedRun
from harness.base.words import counted_noun, some
from harness.records.wording import in_brief
from harness.views.stated import stated_of


def sentences(run: VerifiedRun, analysis: Analysis) -> Iterator[str]:
    if analysis.replicates:
        yield repetition(analysis.replicates)
    if lineage := run.lock.lineage:
        yield f"The lock names {in_brief(lineage)}."


def provenance(run: VerifiedRun) -> Iterator[str]:
    if project := run.folder.project():
        yield f"The run began on {project.platform}."
    if run.lock.lineage == ():
        yield (
            "The project's ledger knew no earlier run of this plan or corpus, which does not show "
            "that there was none."
        )


def repetition(found: Replication) -> str:
    differing = [pin.pin for pin in found.pins if not pin.same]
    pins = (
        f"Of its {counted_noun(len(found.pins), 'pin')}, these differ: {some(differing)}."
        if differing
        else "Every pin is the same, the run id aside."
    )
    others = [one.name for one in found.other_differences]
    settings = f" These prompts and settings differ: {some(others)}." if others else ""
    both = [one for one in found.cases if one.there and one.here]
    same = sum(one.there == one.here for one in both)
    lacking = len(found.cases) - len(both)
    return (
        f"This run repeats {found.run_id}. {pins}{settings} The verdicts are the same for "
        f"{same:,} of {counted_noun(len(both), 'pair')} of a case and an arm"
        + (f"; {lacking:,} more failed or are missing in one run or both." if lacking else ".")
    )


def commands(run: VerifiedRun) -> str:
    return "\n".join(("# In the project that holds the run:", *_at_home(run), "", *_elsewhere(run)))


def _at_home(run: VerifiedRun) -> Iterator[str]:
    folder = shlex.quote(f"runs/{run.lock.run_id}")
    yield f"harness verify {folder}" + (" --allow-withheld" if run.withheld else "")
    if parent := run.lock.parent:
        yield f"harness diff {shlex.quote(f'runs/{parent.run_id}')} {folder}"
    elif invocation := stated_of(run).invocation:
        yield shlex.join(invocation)
    else:
        plan = _plan(run)
        lock = shlex.quote(f"plans/{Path(plan).stem}.lock.json")
        yield f"harness freeze {shlex.quote(plan)} --next"
        yield f"harness diff {folder} {lock}"
        yield f"harness run {shlex.quote(plan)} --approve"


def _plan(run: VerifiedRun) -> str:
    pin, project = run.lock.pin("plan"), run.folder.project()
    return str(Path(project.plan_folder if project else "plans", pin.name if pin else "PLAN.toml"))


def _elsewhere(run: VerifiedRun) -> Iterator[str]:
    name = run.lock.run_id
    trust = ["--signers", f"{name}.allowed_signers"] if run.needs_list_of_keys else []
    trust += (word for signer in run.signers for word in ("--fingerprint", signer.fingerprint))
    trust += ["--roots", "tsa.pem"] if run.lock.timestamp else []
    words = shlex.join((f"{name}.tar.gz", *trust, *["--allow-withheld"] * bool(run.withheld)))
    yield "# Anywhere else, with its archive. Have its author confirm each fingerprint."
    if run.lock.timestamp:
        yield "# Get tsa.pem from the time authority itself."
    yield f"harness verify {words}"
    if not (run.lock.parent or stated_of(run).invocation):
        folder = shlex.quote(f"{name}-again")
        yield f"harness replicate {words} --into {folder}"
        yield f"harness -C {folder} run {shlex.quote(_plan(run))} --approve"
