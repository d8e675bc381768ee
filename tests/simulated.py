"""Many studies at once, decided by the rule that decides a run."""

from typing import NamedTuple

import numpy as np

from harness.records.plan import Comparison
from harness.rules.runs.comparison import Comparisons, Side

STUDIES = 4000


def comparison(**keys):
    return Comparison(control="old", treatment="new", **keys)


class Ended(NamedTuple):
    # By comparison, then by study.
    conclusions: np.ndarray
    # The share of its calls that each study made.
    share: np.ndarray


def decide(plans, draws):
    """Each draw is the control's values and the treatment's, by study, case and repeat."""
    early = any(plan.stop == "early" for plan in plans)
    rule, sums = Comparisons(plans, anytime=early), []
    for one, draw in zip(rule.each, draws, strict=True):
        if one.plan.scope == "suite":
            stages = one.terms(*map(Side.exactly, draw)).sum(axis=1)
        else:
            stages = one.terms(*(Side.exactly(side.mean(axis=2)) for side in draw))
        sums.append(stages.cumsum(axis=1) if early else stages.sum(axis=1, keepdims=True))
    found = rule.conclude(sums)[0]
    ends = rule.may_stop(found) if early else np.ones(found.shape[1:], dtype=bool)
    ends[:, -1] = True
    stage = ends.argmax(axis=1)
    return Ended(found[:, np.arange(len(stage)), stage], (stage + 1) / ends.shape[1])


def passes(chance, control, treatment, shape):
    return tuple((chance.random(shape) < rate) * 1.0 for rate in (control, treatment))


def costs(chance, shape, case_spread, spreads, ratio=1.0, *, same_cases=False):
    """Log-normal, with means in the given ratio."""
    sizes = chance.lognormal(0, case_spread, (1 if same_cases else shape[0], shape[1], 1))
    control, treatment = (sizes * chance.lognormal(-(s**2) / 2, s, shape) for s in spreads)
    return control, treatment * ratio
