"""How often each treatment reached the model and was used. No trial is left out for that."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen

from harness.base.words import counted_noun
from harness.records.lock import Lock, TreatmentKind
from harness.records.rows import Delivery, Row


@frozen(kw_only=True)
class Observed:
    """In how many trials something was so, of those in which it could be seen."""

    trials: int
    known: int


@frozen(kw_only=True)
class Uptake:
    """One treatment in one arm, which is `assigned` to it or not."""

    kind: TreatmentKind
    name: str
    arms: tuple[str, ...]
    arm: str
    assigned: bool
    trials: int
    offered: Observed
    in_part: int
    used: Observed


def uptake(lock: Lock, rows: Iterable[Row]) -> tuple[Uptake, ...]:
    seen: defaultdict[object, list[Delivery]] = defaultdict(list)
    for row in rows:
        for one in row.treatments if row.counted else ():
            seen[one.kind, one.name, one.arms, row.arm].append(one)
    return tuple(
        Uptake(
            kind=kind,
            name=name,
            arms=arms,
            arm=arm,
            assigned=arm in arms,
            trials=len(found),
            offered=_observed(one.offered for one in found),
            in_part=sum(one.in_part for one in found),
            used=_observed(one.used for one in found),
        )
        for kind, name, arms in dict.fromkeys((t.kind, t.name, t.arms) for t in lock.treatments)
        for arm in lock.arms
        if (found := seen[kind, name, arms, arm])
    )


def cut_guides(rows: Iterable[Row]) -> Counter[tuple[str, str]]:
    """By arm and path, the trials in which only the start of the arm's guide arrived."""
    return Counter(
        (row.arm, one.name)
        for row in rows
        for one in row.treatments
        if row.counted and one.kind == "guide" and one.in_part
    )


def uptake_doubts(rows: Sequence[Row]) -> Iterator[str]:
    """Treatments that were offered, but could hardly have their effect."""
    for (arm, path), trials in cut_guides(rows).items():
        yield f"{arm}: in {counted_noun(trials, 'trial')} the model got only the start of {path}."
    served = {(row.arm, name) for row in rows for name in row.tools_used}
    called = Counter(
        (row.arm, one.name)
        for row in rows
        for one in row.treatments
        if row.counted and one.kind == "server" and one.used and (row.arm, one.name) not in served
    )
    for (arm, name), trials in called.items():
        yield (
            f"{arm}: the server {name} was called in {counted_noun(trials, 'trial')}, and no call "
            "of it succeeded."
        )


def _observed(values: Iterable[bool | None]) -> Observed:
    counts = Counter(values)
    return Observed(trials=counts[True], known=counts[True] + counts[False])
