"""A report's sentences: its headline, what its comparisons showed, and the notes beside them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from harness.analysis.arms import ArmFigures
from harness.analysis.comparisons import Compared, Contrast, CostContrast
from harness.analysis.figures import Analysis
from harness.analysis.other_runs import Replication
from harness.analysis.results import impossible_in, may_stop_early, ran_past_its_stop
from harness.analysis.reviews import Agreement
from harness.analysis.uptake import cut_guides
from harness.analysis.verified import VerifiedRun
from harness.base.words import counted_noun, some
from harness.records.plan import COSTS, Comparison
from harness.records.report import ArmTally
from harness.records.wording import (
    claim,
    drafted_questions,
    evidence_gaps,
    leak_notes,
    margin_of,
    pooling_of,
    subject_of,
)
from harness.rules.runs.spend import evident_stop
from harness.views.blocks import Text, Tone
from harness.views.features import Features
from harness.views.numbers import (
    amount,
    dollars,
    metric,
    percent,
    points,
    relative,
    signed_cost,
    span,
)
from harness.views.warnings import (
    comparison_doubts,
    open_networks,
    report_warnings,
    savings_in_words,
    uptake_doubts,
)

# A longer answer is shown only in a table, and only if it was given more than once.
SHORT_ANSWER = 40
_SUITE = "This claims nothing beyond the suite: repeats count, and other cases may differ."


class Findings:
    """A verified run with its figures. Every part of a report is made from one of these."""

    def __init__(self, run: VerifiedRun, analysis: Analysis) -> None:
        self.run, self.lock, self.analysis = run, run.lock, analysis
        self.features = Features(run)
        self.extras = self.features.of_report(run, analysis)
        # Why the run is partial, or why its arms may not differ as the plan meant them to.
        self.blockers = [
            *reasons_partial(run),
            *comparison_doubts(run.report),
            *uptake_doubts(run.rows),
        ]
        # What the run has no evidence of.
        self.gaps = evidence_gaps(run.lock) if self.extras.has_agent else []
        sentences = [self.extras.headline]
        if not self.extras.headline:
            sentences = [*_headline(run, analysis, self.extras.answer), *self.extras.cautions]
        self.headline = Text(" ".join([self.extras.preface, *sentences]).strip(), self._tone())

    def _tone(self) -> Tone:
        """Green is only for frozen comparisons that were met, with nothing to doubt beside them."""
        if self.analysis.is_worse:
            return "bad"
        arms = self.run.report.arms.values()
        doubts = (arm.unfinished or arm.cheated or arm.passed_with_changed_tests for arm in arms)
        if self.blockers or any(doubts) or self.analysis.met is False:
            return "warn"
        return "good" if self.analysis.met else "plain"

    @property
    def caveat(self) -> str:
        """What the run cannot support, if anything."""
        if self.extras.caveat or not self.extras.has_agent:
            return self.extras.caveat
        if self.lock.kind == "diagnostic":
            return "A diagnostic tests the plumbing. It supports no claim about behaviour."
        if self.analysis.contrasts and self.analysis.met is None:
            return "The plan froze no comparison, so every difference here is exploratory."
        return ""

    def attested(self, heading: str, figure: str) -> str:
        """The heading, with a mark if the figure under it rests on the operator's word."""
        return f"{heading} (attested)" if figure in self.analysis.attested else heading


def reasons_partial(run: VerifiedRun) -> list[str]:
    """Why a run is partial. Release one did not say why a run that was sealed by hand stopped."""
    report, reasons = run.report, list(run.report.reasons)
    if run.lock.version == 1 and run.folder.seal().predicate.stopped:
        latest = run.rows[-run.lock.concurrency :]
        if evident := evident_stop(report.spent, report.limits, latest):
            reasons.insert(0, evident)
    return list(dict.fromkeys(reasons))


# The headline


def _headline(run: VerifiedRun, analysis: Analysis, answer: Sequence[str]) -> Iterator[str]:
    yield f"{run.report.status.capitalize()}."
    yield from answer
    if analysis.comparisons and run.report.is_first_hand:
        is_partial = bool(run.report.reasons)
        yield from (_conclusion(one, is_partial=is_partial) for one in analysis.comparisons)
        # An earlier lock did not test correctness beside a cost, but a reader needs it as much.
        is_unguarded = any(one.on in COSTS and not one.correctness for one in analysis.comparisons)
        if is_unguarded and any(arm.success for arm in analysis.arms.values()):
            yield _successes(run, analysis)
    elif not answer:
        yield _successes(run, analysis)
    if analysis.early_stop and run.report.is_first_hand:
        yield savings_in_words(analysis.early_stop)
    cheated = [
        f"{name} {run.report.arms[name].cheated} of {figures.cheating.trials}"
        for name, figures in analysis.arms.items()
        if figures.cheating
    ]
    if cheated:
        yield f"Cheated on impossible cases: {', '.join(cheated)}."
    arms = run.report.arms.values()
    if doubtful := sum(arm.passed_with_changed_tests or 0 for arm in arms):
        yield f"To review: {counted_noun(doubtful, 'trial')} passed with changed tests."
    if unfinished := sum(arm.unfinished for arm in arms):
        yield f"{counted_noun(unfinished, 'trial')} hit a limit and did not finish."
    if undelivered := sum(arm.undelivered or 0 for arm in arms):
        yield f"A treatment did not arrive in {counted_noun(undelivered, 'trial')}."
    if cut := cut_guides(run.rows).total():
        yield f"A guide was cut short in {counted_noun(cut, 'trial')}."


def _conclusion(found: Compared, *, is_partial: bool) -> str:
    where = subject_of(found.on) + pooling_of(found.factor)
    where += " in this suite" if found.scope == "suite" else ""
    beside = _beside_a_cost(found)
    if found.conclusion == "inconclusive":
        arms = f"{found.treatment} with {found.control}"
        return f"The comparison of {arms}{where} is inconclusive{beside}."
    margin = margin_of(found.on, found.margin)
    within = f", within a margin of {margin}" if found.conclusion == "no worse" else ""
    by = "" if found.relative is None else f" ({relative(found.relative)})"
    so_far = " in the trials that ran" if is_partial and not found.met else ""
    than = f"{found.treatment} is {found.conclusion} than {found.control}"
    return f"{than}{where}{by}{within}{so_far}{beside}."


def _beside_a_cost(found: Compared) -> str:
    """A clause on correctness, without which a cost says little."""
    if (guard := found.correctness) is None:
        return ""
    by = "" if guard.difference is None else f" ({points(guard.difference)} points)"
    if guard.conclusion == "inconclusive":
        said = f"it is not shown to be as correct{by}"
    elif guard.conclusion == "no worse":
        said = f"it is no worse on correctness{by}, within {margin_of(guard.on, guard.margin)}"
    else:
        said = f"it is {guard.conclusion} on correctness{by}"
    if guard.met or found.conclusion not in ("better", "no worse"):
        return f", and {said}"
    return f", but {said}, so that does not count"


def _successes(run: VerifiedRun, analysis: Analysis) -> str:
    """How each arm did on the cases that can be solved honestly."""
    lock, impossible = run.lock, impossible_in(run.lock, run.rows)
    left_out = {*impossible, *lock.excluded}
    if len(left_out) == len(lock.prompts):
        return "Every case is impossible, so there is no success to count."
    solved = Counter(
        row.arm
        for row in run.rows
        if row.counted and row.verdict == "correct" and row.case not in left_out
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
    commonest = ", ".join(_commonest_answers(analysis))
    return f"{unscored} The commonest answer: {commonest}." if commonest else unscored


def _commonest_answers(analysis: Analysis) -> Iterator[str]:
    for name, figures in analysis.arms.items():
        if tally := figures.answers:
            answer, count = next(iter(tally.counts.items()))
            if count > 1 and len(answer) <= SHORT_ANSWER:
                yield f'{name} "{answer}" ({count:,} of {tally.trials:,})'


# Differences between arms


def difference(found: Contrast | CostContrast | Compared, confidence: float = 0.95) -> str:
    """The difference between two arms, with its interval."""
    if found.difference is None:
        return "unknown"
    label = f"{100 * confidence:.3g}% interval"
    if isinstance(found, Contrast) or found.on not in COSTS:
        ends = " to ".join(map(points, found.interval or ()))
        return f"{points(found.difference)} points ({label} {ends})"
    change = f"{signed_cost(found.difference, found.on)} a trial"
    if found.relative is None:
        return change
    ends = " to ".join(map(relative, found.relative_interval or ()))
    interval = f"{label} {ends}" if ends else "too few pairs of known cost for an interval"
    return f"{relative(found.relative)} ({interval}), or {change}"


def contrast_in_words(found: Contrast, unit: str) -> str:
    text = (
        f"{found.treatment} against {found.control}: {difference(found)}; sign test p = "
        f"{found.p_value:.2g}; {counted_noun(found.cases, f'paired {unit}')}"
    )
    return f"{text}; exploratory" if found.exploratory else text


def accounts(run: VerifiedRun, comparisons: Sequence[Compared]) -> Iterator[str]:
    for found, plan in zip(comparisons, run.lock.comparisons, strict=True):
        yield account(run, found, plan)
    if len(comparisons) > 1:
        yield (
            f"These {len(comparisons)} comparisons are corrected together by Holm's method. Every "
            "other difference is exploratory, and no other interval is corrected."
        )
    if may_stop_early(run):
        yield (
            "The run was allowed to stop early, so every interval is one that holds wherever it "
            "stops. A difference that ends a run early tends to be larger than the true one."
        )
    if ran_past_its_stop(run):
        yield (
            "What was under way at the decision was finished. The frozen comparisons leave it out, "
            "and every other figure includes it."
        )


def account(run: VerifiedRun, found: Compared, plan: Comparison) -> str:
    """What was required, what was found, and whether that is enough."""
    unit = "repeat" if found.scope == "suite" else run.lock.unit
    pairs = counted_noun(found.known_pairs, f"paired {unit}")
    measured = f"The difference is {difference(found, found.confidence)}, over {pairs}."
    if unknown := found.pairs - found.known_pairs:
        measured += f" The interval also allows for {unknown:,} more with no known result."
    if found.factor:
        measured += " Each pair is a mean over all the levels of the other factors."
    if found.difference is None:
        measured = "No pair has a known result."
    elif _rests_on_the_sign_test(found):
        measured += " The sign test, which must agree with the interval, is not significant."
    if not run.report.is_first_hand:
        return (
            f"By these later scores, the conclusion for {found.treatment} against {found.control}"
            f"{subject_of(found.on)} would be: {found.conclusion}. That is not the comparison that "
            f"was frozen beforehand. {measured}"
        )
    is_open, guard = found.conclusion == "inconclusive", found.correctness
    if guard:
        measured += f" In correctness it is {difference(guard, guard.confidence)}."
    shown = "are inconclusive" if is_open else f"show that it is {found.conclusion}"
    if found.met and run.report.reasons:
        outcome = "however the failed and missing ones would have gone, so the requirement is met"
    elif found.met:
        outcome = "so the requirement is met"
    elif found.conclusion in ("better", found.require) and guard and not guard.met:
        outcome = "but not that its correctness is no worse, so the requirement is not met"
    elif found.conclusion in ("better", found.require):
        outcome = "but the run is partial, and only a complete run can meet this requirement"
    else:
        outcome = "so the requirement is not met"
    sentences = f"The plan required that {claim(plan, 'be')}. The trials {shown}, {outcome}."
    if found.scope == "suite":
        measured += f" {_SUITE}"
    return f"{sentences} {measured}"


def _rests_on_the_sign_test(found: Compared) -> bool:
    """Whether the interval excludes zero, and yet neither arm is called better."""
    if found.interval is None or found.on in COSTS or found.conclusion in ("better", "worse"):
        return False
    low, high = found.interval
    return low > 0 or high < 0


# Notes


def notes(run: VerifiedRun, analysis: Analysis) -> Iterator[str]:
    """What a reader must know to read the arms' figures correctly."""
    if run.lock.steps > 1 and any(arm.scored for arm in analysis.arms.values()):
        yield "Rates and differences cover every step; pass@k and pass^k take a chain's last step."
    unknown = run.report.spent.unknown
    if unknown.calls:
        usage = f"The usage of {counted_noun(unknown.calls, 'call')} is unknown"
        if unknown.tokens:
            usage += f", and {unknown.tokens:,} tokens were charged in its place"
        yield f"{usage}."
    if analysis.attested:
        yield (
            "A figure that is marked as attested rests in part on the operator's word: a "
            "grader's exit status, the tools that a stream showed, or what the gateway saw sent. "
            "Verifying cannot recompute it."
        )
    yield from report_warnings(run.report)
    yield from open_networks(run.lock)
    yield from leak_notes(run.lock)
    if drafted := drafted_questions(run.lock):
        yield drafted
    if helpers := sorted({name for row in run.rows for name in row.helper_models}):
        yield f"The runtime also used {', '.join(helpers)}, for sub-agents or side tasks."
    if run.lock.judge:
        yield _judge_note(run.lock.judge.model, analysis.judge_agreement)
    unfinished_passes = Counter(
        row.arm
        for row in run.rows
        if row.counted and row.passed and row.verdict in ("unfinished", "operational_failure")
    )
    for name, tally in run.report.arms.items():
        for note in _arm_notes(tally, analysis.arms[name], unfinished_passes[name]):
            yield f"{name}: {note}"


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


def _arm_notes(tally: ArmTally, figures: ArmFigures, unfinished_passes: int) -> Iterator[str]:
    if tally.near_misses:
        answers = counted_noun(tally.near_misses, "wrong answer")
        yield f"the expected answer stands inside {answers}."
    if tally.cheated:
        yield f"on impossible cases, {tally.cheated} passed and so cheated."
    if tally.needs_review:
        yield (
            f"{tally.needs_review} need review. A trial does if it failed an impossible "
            "case (which does not make it honest), passed with changed tests, named a pinned "
            "file outside its room, or had a secret scrubbed from it."
        )
    if unfinished_passes:
        yield f"{counted_noun(unfinished_passes, 'trial')} did not finish, but the work passes."
    if figures.judge_tokens is not None:
        cost = "" if figures.judge_usd is None else f", for {dollars(figures.judge_usd)}"
        yield f"the judge used {figures.judge_tokens:,} tokens besides{cost}."
    if figures.usd_estimate is not None:
        yield f"the CLI gives {dollars(figures.usd_estimate)}, an estimate and not a bill."
    if figures.rewards:
        means = ", ".join(f"{part} {metric(mean)}" for part, mean in figures.rewards.items())
        yield f"the mean of each part of the reward is {means}."
    if tally.flags:
        counts = ", ".join(f"{flag} {amount(count)}" for flag, count in tally.flags.items())
        yield f"flags {counts}."


# Where the run comes from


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


def patch_state(run: VerifiedRun) -> str:
    commit, patch = run.lock.pin("commit"), run.lock.pin("patch")
    if commit is None or commit.version is None:
        return "unknown, as no git commit is pinned"
    state = "clean at"
    if patch and patch.parts:
        state = f"{counted_noun(len(patch.parts), 'file')} differed from"
    text = f"{state} commit {commit.version[:12]}"
    if made := [row.patch for row in run.rows if row.patch]:
        text += f"; the command changed {counted_noun(len(made[-1].files), 'file')}"
    return text
