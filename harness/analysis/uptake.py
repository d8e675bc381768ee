"""How often each treatment reached the model and was used. No trial is left out for that."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

from attrs import frozen

from harness.records.lock import Lock, TreatmentKind
from harness.records.rows import Delivery, Row


@frozen(kw_only=True)
class Observed:
    """In how many `trials` a fact held, out of those in which it is `known`."""

    trials: int
    known: int

    @classmethod
    def count(cls, values: Iterable[bool | None]) -> "Observed":
        counts = Counter(values)
        return cls(trials=counts[True], known=counts[True] + counts[False])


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
        if row.counted:
            for one in row.treatments:
                seen[one.kind, one.name, one.arms, row.arm].append(one)
    treatments = dict.fromkeys((one.kind, one.name, one.arms) for one in lock.treatments)
    found = []
    for (kind, name, arms), arm in product(treatments, lock.arms):
        if deliveries := seen[kind, name, arms, arm]:
            found.append(
                Uptake(
                    kind=kind,
                    name=name,
                    arms=arms,
                    arm=arm,
                    assigned=arm in arms,
                    trials=len(deliveries),
                    offered=Observed.count(one.offered for one in deliveries),
                    in_part=sum(one.in_part for one in deliveries),
                    used=Observed.count(one.used for one in deliveries),
                )
            )
    return tuple(found)


def cut_guides(rows: Iterable[Row]) -> Counter[tuple[str, str]]:
    """By arm and path, the trials in which only the start of the arm's guide arrived."""
    return Counter(
        (row.arm, one.name)
        for row in rows
        for one in row.treatments
        if row.counted and one.kind == "guide" and one.in_part
    )


def failing_servers(rows: Sequence[Row]) -> Counter[tuple[str, str]]:
    """By arm and name, the trials that called a server which never once succeeded in that arm."""
    served = {(row.arm, name) for row in rows for name in row.tools_used}
    return Counter(
        (row.arm, one.name)
        for row in rows
        for one in row.treatments
        if row.counted and one.kind == "server" and one.used and (row.arm, one.name) not in served
    )
