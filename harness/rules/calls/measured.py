"""What the rules ask of a call whose metrics are recorded. They ask nothing of any other."""

from harness.base.errors import EvidenceError
from harness.records.lock import Lock
from harness.records.rows import Observation, Row
from harness.rules.revisions import class_in_force
from harness.rules.run_files import RunFiles


def missing_metric(lock: Lock, seen: Observation) -> str | None:
    """The name of the metric that the call had to print, if it gave no final number for it."""
    if lock.measure is None or not lock.measure.metric:
        return None
    value = (seen.metrics or {}).get(lock.measure.metric)
    return lock.measure.metric if value is None else None


def check_metrics(run_files: RunFiles, row: Row) -> bool:
    """Raises unless a row's metrics are those in its logs. False if the logs cannot show that."""
    if row.metrics is None:
        return True
    if not row.logs or any(log.cut for log in row.logs.values()):
        return False
    reader = class_in_force(run_files.lock, "metrics")
    streams = [reader().last_values(run_files.read(log.sha256)) for log in row.logs.values()]
    names = set(row.metrics)
    if len(names) < reader.MOST_NAMES:  # the row had room for every name that was printed
        names.update(*streams)
    for name in sorted(names):
        # The order of stdout against stderr is not stored, so the last value of either will do.
        printed = [stream[name] for stream in streams if name in stream]
        if name not in row.metrics or row.metrics[name] not in printed:
            raise EvidenceError(
                f"call {row.call}: the logs do not give the metric {name}", code="metric-differs"
            )
    return True
