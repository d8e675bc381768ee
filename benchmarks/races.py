"""What a race spends and how often it is right, on real models' results and on a hard case."""

import csv
import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.approval.races import Races, simulate
from harness.records.plan import Scope, Selection
from harness.rules.runs.inference import Numbers
from timing import Line

RESULTS = Path(__file__).resolve().parents[2] / "shared/datasets/swebench_results.csv.gz"
DRAWS, ARMS, MARGIN = 1000, 8, 0.05
MOST_SPENT: dict[Scope, float] = {"population": 0.25, "suite": 0.2}


def races() -> Iterator[Line]:
    if RESULTS.exists():
        yield from _real_models()
    yield from _one_just_ahead()


def _real_models() -> Iterator[Line]:
    with gzip.open(RESULTS, "rt") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["case"], row["arm"]))
    models = len({row["arm"] for row in rows})
    table = np.array([(row["score"], row["usd"]) for row in rows], float).reshape(-1, models, 2)
    rng = np.random.default_rng(1)
    # Each draw has its own models, and its own order of the cases.
    draws = [
        rng.permutation(table)[:, rng.choice(models, ARMS, replace=False)] for _ in range(DRAWS)
    ]
    scores, dollars = np.moveaxis(np.array(draws), -1, 0)
    for scope, most in MOST_SPENT.items():
        found = _replayed(scope, scores)
        was_run = np.arange(len(table))[:, None] < found.ran[:, None, :]
        spent = np.median((dollars * was_run).sum(axis=(1, 2)) / dollars.sum(axis=(1, 2)))
        right = _is_within_the_margin(found, scores.mean(axis=1)).mean()
        yield Line(
            f"a race of {ARMS} real models ({scope})",
            f"{spent:.1%} of the dollars; {found.decided.mean():.1%} decide; {right:.1%} right",
            f"at most {most:.0%}, and 95% right",
            bool(spent <= most and right >= 0.95),
        )


def _one_just_ahead() -> Iterator[Line]:
    """All arms are equal but the last, which is just over the margin ahead."""
    rng, cases = np.random.default_rng(2), 1000
    solved = np.array([600] * (ARMS - 1) + [600 + round(MARGIN * cases) + 1])
    for scope in MOST_SPENT:
        if scope == "suite":  # each arm solves exactly so many
            scores = rng.random((DRAWS, cases, ARMS)).argsort(axis=1) < solved
        else:
            scores = rng.random((DRAWS, cases, ARMS)) < solved / cases
        found = _replayed(scope, scores.astype(float))
        wrong = (found.decided & (found.pick != ARMS - 1)).mean()
        measured = f"{wrong:.1%} decide wrongly"
        yield Line(f"one arm just ahead ({scope})", measured, "at most 5%", bool(wrong <= 0.05))


def _replayed(scope: Scope, scores: Numbers) -> Races:
    """`scores` are by draw, case and arm."""
    by_case = iter(np.moveaxis(scores, 1, 0))
    selection = Selection(margin=MARGIN, scope=scope)
    return simulate(selection, lambda _, going: next(by_case)[going], ARMS, scores.shape[1], DRAWS)


def _is_within_the_margin(found: Races, rates: Numbers) -> Numbers:
    return np.asarray(rates[np.arange(DRAWS), found.pick] >= rates.max(axis=1) - MARGIN - 1e-9)
