"""A run's lineage in words, the same before the run and after it."""

from collections import Counter
from collections.abc import Sequence

from harness.records.lock import EarlierRun
from harness.words import counted_noun, some


def ending(earlier: EarlierRun) -> str:
    ended = {"open": "still open", "gone": "its folder is gone"}.get(earlier.ended, earlier.ended)
    return f"{ended}, rescored from {earlier.rescored_from}" if earlier.rescored_from else ended


def in_brief(lineage: Sequence[EarlierRun]) -> str:
    counts = ", ".join(f"{n:,} {ended}" for ended, n in Counter(e.ended for e in lineage).items())
    latest = [earlier.run_id for earlier in reversed(lineage)]
    return (
        f"{counted_noun(len(lineage), 'earlier run')} of the same plan or corpus ({counts}): "
        f"{some(latest)}"
    )
