"""Checks 6 and 7: the run made the calls that its lock planned, within its limits."""

from operator import attrgetter

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.base.words import counted_noun
from harness.integrity import layout
from harness.integrity.results import Finding
from harness.records.codec import field_names
from harness.records.rows import Call, Place, Row
from harness.rules.referee import Referee
from harness.rules.run_files import UnavailableError
from harness.rules.trials import NextCall, Trial, trial_of
from harness.verify.comparison import compare, not_checked
from harness.verify.parent import check_parent, check_replayed
from harness.verify.sealed_run import Checking, Requests, SealedRun

# Times are stored to the microsecond, and a supervisor's clock starts a little after the run's.
_SLACK_SECONDS = 0.001
_place_of = attrgetter(*field_names(Place))


def check_trials(run: SealedRun) -> Checking:
    """6. Each launch was planned and has one row, and each trial counts once."""
    lock, trials = run.lock, run.judge.trials
    order, in_flight, rows = trials.fixed_order(), dict[Trial, Call](), 0
    unchecked = None
    if lock.parent:
        check_parent(run, lock.parent)
    while line := (yield):
        call, row = line.call, line.row
        if call is None or (row and _place_of(call) != _place_of(row)):
            raise EvidenceError(f"{layout.ROWS}: line {line.number} is the row of no launch")
        trial = trial_of(call)
        if row:
            rows += 1
            del in_flight[trial]
            if lock.parent:
                check_replayed(run, row)
            continue
        if call.call != line.number or call.rows_before != rows:
            raise EvidenceError(f"{layout.CALLS}: line {line.number} is out of turn")
        due = trials.next_call(trial)
        if due is None or trial in in_flight or trials.ended_diagnostic:
            raise EvidenceError(f"call {call.call} is for a trial that was not planned or not due")
        if not run.judge.is_needed(trial, in_flight):
            raise EvidenceError(f"call {call.call} was launched after the run should have stopped")
        if order and call.attempt == call.step == 1 and trial != next(order, None):
            raise EvidenceError(f"call {call.call} is not in the diagnostic's written order")
        unchecked = _check_start(run.judge, call, due) or unchecked
        in_flight[trial] = call
    if in_flight:
        raise EvidenceError(
            f"call {next(iter(in_flight.values())).call} was launched, but has no row"
        )
    return Finding("pass", _what_was_planned(run.judge, rows)).also(unchecked)


def _what_was_planned(judge: Referee, rows: int) -> str:
    lock = judge.lock
    made = f"replayed from {lock.parent.run_id}" if lock.parent else "for as many launches"
    detail = f"{counted_noun(rows, 'row')} {made}, of {counted_noun(lock.trials, 'planned trial')}"
    if lock.team:
        detail += "; each turn was handed the scratch folder that was due"
    if judge.early_stop and not lock.parent:
        detail += "; the lock's rule stops the run where it stopped"
    return detail


def _check_start(judge: Referee, call: Call, due: NextCall) -> Finding | None:
    """The call began from what its trial's last call left. Gives what could not be checked."""
    if (call.attempt, call.submission) != (due.attempt, due.submission):
        raise EvidenceError(f"call {call.call} is not the next attempt at its trial")
    if call.input != due.input:
        raise EvidenceError(f"call {call.call} did not start from the output of the step before it")
    if (call.team, call.round) != (judge.lock.team_numbers.get(call.case), due.round):
        raise EvidenceError(f"call {call.call} is not the next turn of its team")
    if call.handed != due.handed:
        raise EvidenceError(f"call {call.call} was not handed the scratch folder that was due")
    prompt = judge.lock.prompts[call.case][call.arm]
    try:
        if due.feedback or judge.lock.round_notices:
            prompt = sha256(judge.prompt(trial_of(call), due))
    except UnavailableError as error:
        return not_checked(
            f"the prompts of {'rounds' if due.round else 'later submissions'}", error
        )
    if call.prompt != prompt:
        raise EvidenceError(f"call {call.call} was not given the pinned prompt")
    return None


def check_limits(run: SealedRun) -> Checking:
    """7. Every cost adds up again, and nothing was launched or forwarded past a limit."""
    judge, unclaimed, in_flight = run.judge, set(run.requests), 0
    while line := (yield):
        call, row = line.call, line.row
        if call and row:
            in_flight -= 1
            unclaimed.discard(call.call)
            requests = run.requests.get(call.call)
            compare(line.number, row, judge.costs.of(call, row, requests and requests.costs))
            if row.elapsed + _SLACK_SECONDS < call.elapsed + judge.costs.seconds(row):
                raise EvidenceError(f"call {call.call}: its seconds are not on the run's clock")
            _check_judgement(run, row, requests)
            if requests and (passed := _limit_passed(run, call, requests)):
                raise EvidenceError(f"call {call.call}: a request was forwarded past {passed}")
        elif call:
            in_flight += 1
            _check_launch(run, call, in_flight)
    if unclaimed:
        raise EvidenceError(f"{layout.REQUESTS}: there is no call {min(unclaimed)}")
    return Finding("pass", "costs added up again; nothing was launched past a limit")


def _check_judgement(run: SealedRun, row: Row, requests: Requests | None) -> None:
    if row.judgement is None or (requests and requests.costs.judge.requests):
        return
    lock, asked = run.lock, row.judgement.asked
    earlier = lock.parent and run.judge.run_files.parent.judgement(row.call, lock.judge, asked)
    if earlier != row.judgement:
        raise EvidenceError(f"call {row.call} has a judge's reply, but no request to the judge")


def _check_launch(run: SealedRun, call: Call, in_flight: int) -> None:
    limits, totals = run.approval_of(call).limits, run.judge.totals
    if problem := totals.no_room(limits, call.approval, call.call, call.elapsed):
        raise EvidenceError(f"call {call.call} was launched though {problem}")
    most = min(run.lock.seconds_for(call.case, call.arm), limits.seconds - call.elapsed)
    if call.seconds_allowed > most + _SLACK_SECONDS or call.elapsed < totals.seconds:
        raise EvidenceError(f"call {call.call} was allowed more seconds than were left")
    if in_flight > run.lock.concurrency:
        raise EvidenceError(f"call {call.call} ran beside more calls than the plan allows")


def _limit_passed(run: SealedRun, call: Call, requests: Requests) -> str | None:
    limits = run.lock.limits_of(call.arm)
    if limits.requests_per_call and requests.costs.agent.requests > limits.requests_per_call:
        return "requests_per_call"
    if limits.messages_per_call and requests.costs.agent.messages > limits.messages_per_call:
        return "messages_per_call"
    if limits.tokens_per_call and requests.call_peak > limits.tokens_per_call:
        return "tokens_per_call"
    return requests.run_peak.over(run.approval_of(call).limits)
