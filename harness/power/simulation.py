"""Thousands of studies at once, each followed as it grows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from harness.judge.inference import Numbers
from harness.judge.rules.comparison_v1 import Comparer, Comparisons, Conclusions, Side
from harness.power.models import Indices, Model

# With so many, a simulated chance is within 1.6 points of the true one, 19 times in 20.
STUDIES = 4000
# How many values are drawn at a time.
_BATCH = 500_000


class Design(NamedTuple):
    cases: int
    # How many of them count for each measure.
    counted: Mapping[str, int]
    repeats: int
    # Whether it grows, and may stop, by a repeat of its suite or else by a case.
    by_repeat: bool
    stops_early: bool

    @property
    def size(self) -> int:
        return self.repeats if self.by_repeat else self.cases


class Studies(NamedTuple):
    """How the studies of one size ended."""

    size: int
    # By comparison, and then by study.
    conclusions: Conclusions
    # The cases or repeats that each study made.
    made: Numbers
    # The share of the studies that have not stopped early.
    going: float


def simulate(rule: Comparisons, models: Sequence[Model], design: Design) -> Iterator[Studies]:
    """For every size up to 50, the design's own, and then one in every 2%, without end."""
    chance = np.random.default_rng(0)
    sums = [one.terms(*[Side.exactly(np.ones((STUDIES, 0)))] * 2).sum(axis=1) for one in rule.each]
    conclusions, made = rule.conclude(sums)[0], np.zeros(STUDIES)
    going = np.arange(STUDIES)
    for size in count(1):
        made[going] = size
        for one, model, own in zip(rule.each, models, sums, strict=True):
            for cases, repeats in _stage(design, model, size) if len(going) else ():
                own[going] += _sums(one, model, chance, np.tile(cases, (len(going), 1)), repeats)
        is_reported = size == design.size or size % (size // 50 + 1) == 0
        if is_reported or design.stops_early:
            conclusions[:, going] = found = rule.conclude([own[going] for own in sums])[0]
            going = going[~rule.may_stop(found)] if design.stops_early else going
        if is_reported:
            yield Studies(size, conclusions.copy(), made.copy(), len(going) / STUDIES)


def _stage(design: Design, model: Model, size: int) -> Iterator[tuple[range, int]]:
    """The cases that the measure gains as a study grows to this size, and their repeats."""
    cases, counted = design.cases, design.counted[model.plan.on]
    if design.by_repeat:
        step = _BATCH // STUDIES
        yield from (
            (range(first, min(first + step, counted)), 1) for first in range(0, counted, step)
        )
    elif added := range((size - 1) * counted // cases, size * counted // cases):
        yield added, design.repeats


def _sums(one: Comparer, model: Model, chance: Generator, cases: Indices, repeats: int) -> Numbers:
    drawn = model.draw(chance, cases, repeats)
    is_suite = one.plan.scope == "suite"
    pairs = (side.reshape(len(cases), -1) if is_suite else side.mean(axis=-1) for side in drawn)
    sums: Numbers = one.terms(*map(Side.exactly, pairs)).sum(axis=1)
    return sums
