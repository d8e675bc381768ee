"""Forecasting a race, by simulating it with the rule that will decide it."""

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from harness.records.plan import Selection
from harness.rules.roles import race_rule
from harness.rules.runs.inference import Mask, Numbers
from harness.rules.runs.race_test import Indices

# Gives each arm's value on one more unit, in each of these studies.
Draw = Callable[[Generator, Indices], Numbers]

# The best four of twelve real models on SWE-bench Verified are about so: their leader's rate, the
# gap between two in a row, and the share of the variation that is due to a case's difficulty.
USUAL_RATE, USUAL_GAP, _SHARED = 0.7, 0.03, 0.8
_LEAST_RATE = 0.02
# How many pairs of arms may be tested in all, which takes about a second.
_WORK = 2 * 10**7
_FEWEST_STUDIES, _MOST_STUDIES = 20, 1000


class Races(NamedTuple):
    """How each simulated race ended."""

    decided: Mask
    pick: Indices
    # By study and arm: on how many units it ran.
    ran: Numbers

    def share_of(self, costs: Numbers, units: int) -> float:
        """The median share of the full grid's cost, given each arm's cost for a unit."""
        return float(np.median(np.minimum(self.ran, units) @ costs) / (units * costs.sum()))


def assumed(arms: int, repeats: int, rate: float = USUAL_RATE, gap: float = USUAL_GAP) -> Draw:
    """Each arm is `gap` behind the one before, and all tend to solve the same cases."""
    rates = np.clip(rate - gap * np.arange(arms), _LEAST_RATE, 1 - _LEAST_RATE)
    cuts = np.array(list(map(NormalDist().inv_cdf, rates)))

    def draw(rng: Generator, studies: Indices) -> Numbers:
        difficulty = _SHARED**0.5 * rng.normal(size=(len(studies), 1))
        luck = (1 - _SHARED) ** 0.5 * rng.normal(size=(repeats, len(studies), arms))
        return np.asarray((difficulty + luck < cuts).mean(axis=0))

    return draw


def studies_for(arms: int, units: int, effort: int = 1) -> int:
    return min(max(effort * _WORK // (arms**2 * units), _FEWEST_STUDIES), _MOST_STUDIES)


def simulate(selection: Selection, draw: Draw, arms: int, units: int, studies: int) -> Races:
    rng, going = np.random.default_rng(0), np.arange(studies)
    race = race_rule().new_race(selection, arms, units, studies)
    found = Races(np.zeros(studies, bool), np.zeros(studies, int), np.zeros((studies, arms)))
    for _ in range(units):
        found.ran[going] += race.running
        values = draw(rng, going)
        race.add(values, values)
        within = race.holds() & race.running
        is_over = np.asarray(within.any(axis=-1))
        found.decided[going] = is_over
        found.pick[going] = race.leaders(within | ~is_over[:, None])
        if is_over.all():
            break
        if is_over.any():
            race.keep(~is_over)
            going = going[~is_over]
    return found
