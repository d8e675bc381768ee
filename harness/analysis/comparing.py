"""`diff`: what differs between two locks or runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.base import ceilings
from harness.base.errors import EvidenceError, InputError
from harness.base.paths import read_limited, shown
from harness.integrity.folder import RunFolder
from harness.records import differences
from harness.records.differences import Difference
from harness.records.formats import load_lock
from harness.records.lock import Lock
from harness.records.rows import Row
from harness.verify.targets import runs_in

# A lock alone has no rows.
Side = tuple[Lock, Sequence[Row] | None]


def load_side(path: Path) -> Side:
    if path.is_file() and not path.name.endswith((".gz", ".tgz")):
        try:
            return load_lock(read_limited(path, ceilings.DOCUMENT_BYTES), shown(path)), None
        except EvidenceError as error:
            raise InputError(f"{error}; name a NAME.lock.json or a run") from error
    with runs_in([path]) as runs:
        if len(runs) > 1:
            raise InputError(f"{shown(path)} holds {len(runs)} runs; name one")
        folder = RunFolder(runs[0])
        lock = folder.lock()
        return lock, list(folder.rows(lock))


def compare(first: Side, second: Side) -> dict[str, list[Difference] | None]:
    """By kind. Contexts and verdicts are None unless both sides are runs."""
    (old, old_rows), (new, new_rows) = first, second
    found: dict[str, list[Difference] | None] = {
        "pins": list(differences.pin_differences(old.pins, new.pins)),
        "prompts": list(differences.prompt_differences(old, new)),
        "settings": list(differences.setting_differences(old, new)),
        "contexts": None,
        "verdicts": None,
    }
    if old_rows is not None and new_rows is not None:
        for kind, digest in (("contexts", _contexts), ("verdicts", _verdicts)):
            found[kind] = list(differences.between(digest(old_rows), digest(new_rows), ""))
    return found


def _contexts(rows: Iterable[Row]) -> dict[str, str]:
    seen: dict[str, set[str]] = {}
    for row in rows:
        for part, digest in row.context.parts.items() if row.context and row.counted else ():
            seen.setdefault(f"{part} in {row.arm}", set()).add(digest)
    return {name: " ".join(sorted(digests)) for name, digests in seen.items()}


def _verdicts(rows: Iterable[Row]) -> dict[str, str]:
    return {f"{case} in {arm}": text for (case, arm), text in verdicts_by_case(rows).items()}


def verdicts_by_case(rows: Iterable[Row]) -> dict[tuple[str, str], str]:
    """By case and arm, since repeat 2 of one run has no tie to repeat 2 of another."""
    seen: dict[tuple[str, str], Counter[str]] = {}
    for row in rows:
        if row.counted:
            seen.setdefault((row.case, row.arm), Counter())[row.verdict or "unscored"] += 1
    return {
        name: ", ".join(
            verdict if counts.total() == 1 else f"{n} {verdict}"
            for verdict, n in sorted(counts.items())
        )
        for name, counts in seen.items()
    }
