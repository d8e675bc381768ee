"""The schedules, driven directly. tests/vectors pins their exact orders."""

import random

import pytest

from harness.rules.trials import Trial, trial_of
from played import Played

ARMS = {"old": {}, "new": {}}
EARLY = {"control": "old", "treatment": "new", "require": "better", "stop": "early"}
TEAMS = {
    "rules": {"trials": "team-trials-v1"},
    "team": {"size": 2, "rounds": 2},
    "teams": [["c1", "c2"], ["c3", "c4"]],
}
MODES = {
    "samples": {},
    "chains": {"mode": "chain", "steps": 2},
    "teams": TEAMS,
    "samples that may stop": {"comparison": EARLY},
    "teams that may stop": TEAMS | {"comparison": EARLY},
}
NEW_WINS = {"old": {"answer": "other"}, "new": {"answer": "right"}}


@pytest.mark.parametrize("mode", MODES)
def test_with_no_failure_a_run_makes_the_calls_that_it_foretold(mode):
    run = Played({"arms": ARMS, "repeats": 2} | MODES[mode], cases=4)
    schedule, foretold = run.referee.trials, []
    while any(schedule.waiting()):
        foretold.append(run.referee.calls_needed())
        run.call(answer="right")
    assert foretold == list(range(run.lock.least_calls, 0, -1))
    assert schedule.settled == run.lock.trials
    assert run.report().status == "complete"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(5))
def test_however_calls_end_and_interleave_no_trial_counts_twice_and_a_replay_agrees(mode, seed):
    chance = random.Random(seed)
    lock = {"arms": ARMS, "retries": 1} | MODES[mode]
    run = Played(lock, cases=4)
    while waiting := list(run.referee.trials.waiting()):
        ending = chance.choice(["finished", "finished", "seconds", "runtime", "signal", "outage"])
        row = run.call(chance.choice(waiting), ending=ending, answer="right")
        assert not (row.counted and run.referee.trials.next_call(trial_of(row)))
    counted = [trial_of(row) for row in run.rows if row.counted]
    assert len(counted) == len(set(counted)) == run.referee.trials.settled
    again = run.rescored(lock, cases=4)
    assert [row.counted for row in again.rows] == [row.counted for row in run.rows]
    assert not any(again.referee.trials.waiting())


@pytest.mark.parametrize("mode", MODES)
def test_a_team_and_a_run_that_may_stop_finish_what_they_have_begun_first(mode):
    schedule = Played({"arms": ARMS} | MODES[mode], cases=4).referee.trials
    assert schedule.is_depth_first == (mode not in ("samples", "chains"))


def test_only_an_excused_failure_lets_a_diagnostic_go_on():
    run = Played({"kind": "diagnostic"})
    run.call(ending="signal")
    assert run.referee.trials.ended_diagnostic is None
    assert run.call(ending="seconds") is run.referee.trials.ended_diagnostic


def test_an_early_stop_passes_on_what_the_schedule_that_it_wraps_has_seen():
    arms = {name: {"provider": {"url": "u"}} for name in ARMS}
    run = Played({"arms": arms, "comparison": EARLY}, cases=4)
    assert run.call(ending="outage") is run.referee.trials.outage
    run.call()
    assert (run.referee.trials.outage, run.referee.trials.settled) == (None, 1)


@pytest.mark.parametrize(("concurrency", "stages_allowed"), [(1, 3), (2, 5)])
def test_no_trial_gets_far_ahead_of_the_stage_that_is_awaited(concurrency, stages_allowed):
    run = Played({"arms": ARMS, "comparison": EARLY, "concurrency": concurrency}, cases=12)
    schedule = run.referee.trials
    trials = list(schedule.waiting())

    def cases_within_reach():
        return {trial.case for trial in trials if not schedule.is_far_ahead(trial)}

    assert len(cases_within_reach()) == stages_allowed
    for trial in trials[2:4]:
        run.call(trial)
    assert len(cases_within_reach()) == stages_allowed
    for trial in trials[:2]:
        run.call(trial)
    assert len(cases_within_reach()) == stages_allowed + 2


def test_after_the_decision_only_what_was_begun_or_is_in_flight_is_needed():
    run = Played({"arms": ARMS, "comparison": EARLY}, cases=12)
    schedule = run.referee.trials
    *_, fresh, in_flight, begun = (trial.case for trial in schedule.waiting() if trial.arm == "old")
    run.call((begun, "old", 1, 1))
    while not schedule.early_stop:
        trial = next(schedule.waiting())
        run.call(trial, **NEW_WINS[trial.arm])
    assert list(schedule.waiting()) == [Trial(begun, "new", 1, 1)]
    busy = [Trial(in_flight, "old", 1, 1)]
    needed = [schedule.is_needed(Trial(case, "new", 1, 1), busy) for case in (in_flight, fresh)]
    assert needed == [True, False]
    assert (len(schedule.early_stop.cases), run.report().arms["new"].spared) == (8, 3)
