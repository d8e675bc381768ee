"""What an earlier run says about the rates and costs of a new one."""

from statistics import fmean

import numpy as np

from harness.judge.inference import Numbers
from harness.judge.trials import Block
from harness.records.plan import Comparison
from harness.report.results import Results, results_by_arm
from harness.report.verified import VerifiedRun


class EarlierRun:
    def __init__(self, run: VerifiedRun) -> None:
        self.run_id, self._arms = run.lock.run_id, results_by_arm(run)

    def pairs(self, plan: Comparison) -> Numbers | None:
        """By case or team, repeat and arm. None unless it ran both arms, on more than one case."""
        if not {plan.control, plan.treatment} <= self._arms.keys():
            return None
        control, treatment = (
            _by_block(self._arms[a], plan.on) for a in (plan.control, plan.treatment)
        )
        cases: dict[str, list[tuple[float, float]]] = {}
        for block in filter(treatment.__contains__, control):
            cases.setdefault(block.case, []).append((control[block], treatment[block]))
        if len(cases) < 2:
            return None
        # A case that lost a repeat has its others in that one's place.
        repeats = max(map(len, cases.values()))
        pairs = np.array([np.resize(own, (repeats, 2)) for own in cases.values()], dtype=float)
        return None if plan.is_on_a_cost and not pairs.any(axis=(0, 1)).all() else pairs

    def unknown_trials(self, plan: Comparison) -> int:
        """Those of the two arms that count for the comparison, and have no known value."""
        arms = (self._arms[arm] for arm in (plan.control, plan.treatment) if arm in self._arms)
        values = (results.values(plan.on).of(trial) for results in arms for trial in results.trials)
        return sum(value.known is None for value in values if value)

    def mean(self, arm: str, on: str) -> float | None:
        """For one trial: of the arm with that name, or else of all arms."""
        arms = [self._arms[arm]] if arm in self._arms else self._arms.values()
        known = [value for results in arms for value in results.known_by_trial(on).values()]
        return fmean(known) if known else None

    def calls_a_trial(self) -> float:
        """With its submissions and retries."""
        rows = [row for results in self._arms.values() for row in results.rows]
        return len(rows) / counted if (counted := sum(row.counted for row in rows)) else 1


def _by_block(results: Results, on: str) -> dict[Block, float]:
    steps: dict[Block, list[float]] = {}
    for trial, value in results.known_by_trial(on).items():
        steps.setdefault(Block(results.unit_of(trial.case), trial.repeat), []).append(value)
    return {block: fmean(values) for block, values in steps.items()}
