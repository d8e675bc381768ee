"""How figures and findings are worded, the same in Markdown and in HTML."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Literal, get_args

from attrs import evolve

from harness.analysis.agreement import Agreement
from harness.analysis.arm_costs import KnownCost
from harness.analysis.arm_figures import Estimate
from harness.analysis.figures import Analysis
from harness.analysis.results import impossible_in
from harness.analysis.tallies import SHORT_ANSWER
from harness.analysis.uptake import Observed, Uptake, cut_guides, uptake_doubts
from harness.analysis.verified import VerifiedRun
from harness.base.words import counted_noun, some
from harness.integrity.approvals import extension_changes
from harness.records.lock import Arm
from harness.records.rows import Verdict
from harness.records.wording import who_has_the_network
from harness.rules.runs.spend import evident_stop
from harness.views.comparison_phrases import finding
from harness.views.numbers import (
    UNKNOWN,
    amount,
    dollars,
    known_and_assumed,
    metric,
    percent,
    share,
    span,
    spent_of,
)
from harness.views.stated import stated_of
from harness.views.warnings import comparison_doubts, report_warnings

_ENDINGS = {
    "seconds": "timed out",
    "tokens": "ran out of tokens",
    "requests": "ran out of requests",
    "messages": "ran out of messages",
    "output": "cut at the output cap",
    "context_full": "filled the context",
    "refusal": "refused",
}


def state(run: VerifiedRun) -> str:
    if not run.lock.is_one_command:
        return run.report.status
    return "success" if run.report.status == "complete" else "partial" if run.rows else "blocked"


def headline(run: VerifiedRun, analysis: Analysis) -> str:
    lock, opening = run.lock, f"{state(run).capitalize()}."
    if lock.parent:
        opening = f"Scored after the fact, from {lock.parent.run_id}. {opening}"
    if lock.measure and lock.is_one_command:
        name = lock.measure.metric
        value = (run.rows[-1].metrics or {}).get(name) if name and run.rows else None
        return opening if value is None else f"{opening} {name} = {metric(value)}."
    cheated = [
        f"{name} {run.report.arms[name].cheated} of {figures.cheating.trials}"
        for name, figures in analysis.arms.items()
        if figures.cheating
    ]
    doubtful = sum(arm.passed_with_changed_tests or 0 for arm in run.report.arms.values())
    unfinished = sum(arm.unfinished for arm in run.report.arms.values())
    undelivered = sum(arm.undelivered or 0 for arm in run.report.arms.values())
    cut = cut_guides(run.rows).total()
    sentences = (
        opening,
        _result(run, analysis),
        not lock.parent and analysis.early_stop,
        cheated and f"Cheated on impossible cases: {', '.join(cheated)}.",
        doubtful and f"To review: {counted_noun(doubtful, 'trial')} passed with changed tests.",
        unfinished and f"{counted_noun(unfinished, 'trial')} hit a limit and did not finish.",
        undelivered and f"A treatment did not arrive in {counted_noun(undelivered, 'trial')}.",
        cut and f"A guide was cut short in {counted_noun(cut, 'trial')}.",
    )
    return " ".join(str(sentence) for sentence in sentences if sentence)


def _result(run: VerifiedRun, analysis: Analysis) -> str:
    """Of the cases that can be solved honestly."""
    lock, impossible = run.lock, impossible_in(run.lock, run.rows)
    if analysis.comparisons and not lock.parent:
        is_partial = bool(run.report.reasons)
        return " ".join(finding(one, is_partial=is_partial) for one in analysis.comparisons)
    if len(impossible) == len(lock.prompts):
        return "Every case is impossible, so there is no success to count."
    solved = Counter(
        row.arm
        for row in run.rows
        if row.counted and row.verdict == "correct" and row.case not in impossible
    )
    scored = [
        f"{name} {solved[name]} of {figures.success.trials}"
        for name, figures in analysis.arms.items()
        if figures.success
    ]
    if scored:
        return f"Correct: {', '.join(scored)}."
    ran = sum(arm.observed for arm in run.report.arms.values())
    which = "none on a possible case" if impossible else "none"
    unscored = f"{ran} of {counted_noun(lock.trials, 'trial')} ran, and {which} was scored."
    commonest = [
        f'{name} "{answer}" ({count:,} of {tally.trials:,})'
        for name, figures in analysis.arms.items()
        if (tally := figures.answers)
        for answer, count in islice(tally.counts.items(), 1)
        if count > 1 and len(answer) <= SHORT_ANSWER
    ]
    return f"{unscored} The commonest answer: {', '.join(commonest)}." if commonest else unscored


def reasons(run: VerifiedRun) -> list[str]:
    """Why the run is partial. Release one did not say why a run that was sealed by hand stopped."""
    report, latest = run.report, run.rows[-run.lock.concurrency :]
    ended_early = run.lock.version == 1 and run.folder.seal().predicate.stopped
    evident = evident_stop(report.spent, report.limits, latest) if ended_early else None
    return list(dict.fromkeys((*filter(None, [evident]), *report.reasons)))


def blockers(run: VerifiedRun) -> list[str]:
    return [*reasons(run), *comparison_doubts(run.report), *uptake_doubts(run.rows)]


def tone(run: VerifiedRun, analysis: Analysis) -> str:
    """Green is only for frozen comparisons that were met, with nothing to doubt beside them."""
    arms = run.report.arms.values()
    if analysis.is_worse:
        return "bad"
    doubts = (arm.unfinished or arm.cheated or arm.passed_with_changed_tests for arm in arms)
    if blockers(run) or any(doubts):
        return "warn"
    return "plain" if analysis.met is None else "good" if analysis.met else "warn"


def endings(counts: Mapping[str, int]) -> str:
    def worded(ending: str) -> str:
        is_plain = ending in (*get_args(Verdict), "unscored", "missing")
        return _ENDINGS.get(ending) or (ending if is_plain else f"failed ({ending})")

    return ", ".join(f"{count:,} {worded(ending)}" for ending, count in counts.items())


def doubtful(run: VerifiedRun, name: str) -> str:
    arm = run.report.arms[name]
    counts = (arm.cheated, "cheated"), (arm.passed_with_changed_tests, "passed with changed tests")
    listed = [f"{count:,} {what}" for count, what in counts if count]
    return f"of these, {' and '.join(listed)}" if listed else ""


def models(arm: Arm) -> str:
    return " then ".join(filter(None, arm.runtime.every_model)) or "none"


def cost(found: KnownCost, unit: Literal["tokens", "usd"]) -> str:
    """An arm's, where some of its calls may have reported nothing."""
    written, known = dollars if unit == "usd" else amount, getattr(found, unit)
    if (assumed := getattr(found, f"assumed_{unit}")) or known is None or not found.unknown_calls:
        return known_and_assumed(known, assumed, written)
    return f"{written(known)} known, and {counted_noun(found.unknown_calls, 'call')} unknown"


def treatment(found: Uptake) -> str:
    return f"{found.kind} {found.name} of {', '.join(found.arms)}"


def observed(found: Observed, trials: int, in_part: int = 0) -> str:
    if not found.known:
        return "not seen"
    unknown = f"; unknown in {trials - found.known:,} more" if found.known < trials else ""
    partly = f" ({in_part:,} in part)" if in_part else ""
    return f"{found.trials:,} of {found.known:,}{partly}{unknown}"


def estimate(found: Estimate | None) -> str:
    return f"{percent(found.mean)} ({span(found.interval)})" if found else "n/a"


def score(found: Estimate | None) -> str:
    return f"{share(found.mean)} ({' to '.join(map(share, found.interval))})" if found else "n/a"


def caveat(run: VerifiedRun, analysis: Analysis) -> str | None:
    if run.lock.parent:
        return (
            "This run was scored after the fact: its answers were known before its grading was "
            "chosen. "
            "So every difference here is exploratory, and no frozen comparison is met."
        )
    if (stated := stated_of(run).label) in ("smoke-only", "sanity-only"):
        return f"A {stated} run supports no claim about full results."
    if run.lock.is_one_command:
        return None
    if run.lock.kind == "diagnostic":
        return "A diagnostic tests the plumbing. It supports no claim about behaviour."
    if analysis.contrasts and not analysis.comparisons:
        return "The plan froze no comparison, so every difference here is exploratory."
    return None


def label(run: VerifiedRun) -> str:
    return stated_of(run).label or ("unlabelled" if run.lock.is_one_command else run.lock.kind)


def model_identity(run: VerifiedRun) -> str:
    if profile := stated_of(run).profile:
        capable = f", capable of {', '.join(profile.capabilities)}" if profile.capabilities else ""
        return f"{profile.provider} {profile.model}{capable} (as the user stated)"
    if run.lock.is_one_command:
        return "unconfigured"
    requested, observed = (
        ", ".join(sorted({name for row in run.rows if (name := getattr(row.model, side))}))
        for side in ("requested", "observed")
    )
    return f"requested {requested or 'none'}; observed {observed or UNKNOWN}"


def patch_state(run: VerifiedRun) -> str:
    commit, patch = run.lock.pin("commit"), run.lock.pin("patch")
    if commit is None or commit.version is None:
        return "unknown, as no git commit is pinned"
    before = len(patch.parts or ()) if patch else 0
    text = f"{counted_noun(before, 'file')} differed from" if before else "clean at"
    after = [row.patch for row in run.rows if row.patch]
    changed = f"; the command changed {counted_noun(len(after[-1].files), 'file')}" if after else ""
    return f"{text} commit {commit.version[:12]}{changed}"


def by_k(values: dict[int, float]) -> str:
    return ", ".join(f"{percent(value)} (k={k})" for k, value in values.items()) or "n/a"


def notes(run: VerifiedRun, analysis: Analysis, *, spend: bool = True) -> Iterator[str]:
    report, limits, unknown = run.report, run.report.limits, run.report.spent.unknown
    if spend:
        yield (
            f"Spent, against its limit: calls {report.spent.calls} ({limits.calls}); seconds "
            f"{amount(report.spent.seconds)} ({amount(limits.seconds)}); tokens "
            f"{spent_of(report.spent, 'tokens')} ({amount(limits.tokens)}); dollars "
            f"{spent_of(report.spent, 'usd')} ({dollars(limits.usd)})."
        )
    if run.lock.steps > 1 and any(arm.scored for arm in analysis.arms.values()):
        yield "Rates and differences cover every step; pass@k and pass^k take a chain's last step."
    if team := run.lock.team:
        yield (
            f"The cases were dealt into {counted_noun(len(run.lock.teams), 'team')} of "
            f"{team.size}, for {counted_noun(team.rounds, 'round')}. A member's last round is its "
            "result, and its cost is that of all its rounds."
        )
    if left_over := run.lock.left_over:
        yield f"Left over from the teams, and run in no arm: {some(left_over)}."
    if unknown.calls:
        charged = (
            f", and {unknown.tokens:,} tokens were charged in its place" if unknown.tokens else ""
        )
        yield f"The usage of {counted_noun(unknown.calls, 'call')} is unknown{charged}."
    if run.lock.parent:
        yield f"The arms' tokens, dollars and seconds were spent in {run.lock.parent.run_id}."
    if analysis.attested:
        yield (
            "A figure that is marked as attested rests in part on the operator's word: a "
            "grader's exit status, the tools that a stream showed, or what the gateway saw sent. "
            "Verifying cannot recompute it."
        )
    yield from report_warnings(run.report)
    yield from uptake_doubts(run.rows)
    if helpers := sorted({name for row in run.rows for name in row.helper_models}):
        yield f"The runtime also used {', '.join(helpers)}, for sub-agents or side tasks."
    if network := who_has_the_network(run.lock):
        yield f"The calls were made in live containers, where {network}."
    if run.lock.judge:
        yield _judge_note(run.lock.judge.model, analysis.judge_agreement)
    yield from _arm_notes(run, analysis)


def _judge_note(model: str, agreement: Agreement | None) -> str:
    lead = f"Answers were scored by a model, {model}."
    if agreement is None:
        return f"{lead} No signed review says whether it judges as a person would."
    calls = some(list(map(str, agreement.disagreed)))
    return (
        f"{lead} Its agreement with signed reviews is {percent(agreement.rate)} "
        f"({span(agreement.interval)}) over {counted_noun(agreement.calls, 'call')}. "
        f"Calls on which they differ: {calls}."
    )


def _arm_notes(run: VerifiedRun, analysis: Analysis) -> Iterator[str]:
    unfinished_passes = Counter(
        row.arm
        for row in run.rows
        if row.counted and row.passed and row.verdict in ("unfinished", "operational_failure")
    )
    for name, arm in run.report.arms.items():
        if arm.near_misses:
            answers = counted_noun(arm.near_misses, "wrong answer")
            yield f"{name}: the expected answer stands inside {answers}."
        if arm.cheated:
            yield f"{name}: on impossible cases, {arm.cheated} passed and so cheated."
        if arm.needs_review:
            yield (
                f"{name}: {arm.needs_review} need review. A trial does if it failed an impossible "
                "case (which does not make it honest), passed with changed tests, named a pinned "
                "file outside its room, or had a secret scrubbed from it."
            )
        if done := unfinished_passes[name]:
            yield f"{name}: {counted_noun(done, 'trial')} did not finish, but the work passes."
        if (tokens := analysis.arms[name].judge_tokens) is not None:
            usd = analysis.arms[name].judge_usd
            cost = "" if usd is None else f", for {dollars(usd)}"
            yield f"{name}: the judge used {tokens:,} tokens besides{cost}."
        if (estimate := analysis.arms[name].usd_estimate) is not None:
            yield f"{name}: the CLI gives {dollars(estimate)}, an estimate and not a bill."
        if parts := analysis.arms[name].rewards:
            means = ", ".join(f"{part} {metric(mean)}" for part, mean in parts.items())
            yield f"{name}: the mean of each part of the reward is {means}."
        if arm.flags:
            yield (
                f"{name}: flags "
                + ", ".join(f"{flag} {amount(n)}" for flag, n in arm.flags.items())
                + "."
            )


def tally(runs: Sequence[VerifiedRun]) -> str:
    """Counts of runs and trials. Scores of different plans do not add up, so none is pooled."""
    arms = [arm for run in runs for arm in run.report.arms.values()]
    complete = sum(run.report.status == "complete" for run in runs)
    return (
        f"All verify: {complete} complete, {len(runs) - complete} partial. "
        f"{sum(arm.observed for arm in arms):,} of {sum(arm.expected for arm in arms):,} planned "
        f"trials have a row that counts, from {sum(len(run.rows) for run in runs):,} calls, with "
        f"{counted_noun(sum(arm.operational_failure for arm in arms), 'operational failure')}. "
        "No score is pooled across runs."
    )


def heading(text: str, analysis: Analysis, figure: str) -> str:
    return f"{text} (attested)" if figure in analysis.attested else text


def upgrades(run: VerifiedRun) -> Iterator[str]:
    """A sentence for each change of the lock that an extension of the approval signed."""
    for earlier, later in pairwise(signed.predicate for signed in run.folder.approvals()):
        if changes := extension_changes(run.lock, earlier, evolve(later, limits=earlier.limits)):
            upgraded = any(change.name == "harness" for change in changes)
            listed = "; ".join(change.change for change in changes)
            yield (
                f"The {'harness' if upgraded else 'plan'} changed in mid-run, as approved on "
                f"{later.approved_at:%Y-%m-%d %H:%M %Z} ({listed})."
            )
