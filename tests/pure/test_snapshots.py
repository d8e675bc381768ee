"""Storing a room obeys a signal and the run's clock."""

import math
import time
from types import SimpleNamespace

import pytest

from harness.base.digests import sha256
from harness.base.scrub import Scrubber
from harness.records.formats import load_lock
from harness.records.lock import Tree
from harness.records.rows import Ending, Observation
from harness.rooms.making import Recipe
from harness.runner.executor import CallControl
from harness.runner.results import CallInProgress, CallResults
from support import FORMAT_1


@pytest.mark.parametrize(("stopped", "cause"), [(True, "signal"), (False, "budget")])
def test_storing_a_room_ends_when_the_call_is_overdue(tmp_path, stopped, cause):
    (tmp_path / "out").write_text("kept")
    lock = load_lock((FORMAT_1 / "runs/verdicts/lock.json").read_bytes(), "a lock")
    control, long_ago = CallControl(), time.monotonic() - 60
    if stopped:
        control.now(Ending("signal"))
        control.stopped_at = long_ago
    spec = SimpleNamespace(room=Tree(), recipe=Recipe(start=Tree()), grader=None, seconds_left=0)
    shared_parts = SimpleNamespace(put=sha256, scrubber=Scrubber())
    call = CallInProgress(
        spec, shared_parts, control, shared_parts, None, math.inf if stopped else long_ago
    )
    seen = CallResults(lock, call, str(tmp_path), SimpleNamespace(), None).complete(
        Observation(ending=Ending("finished")), None, listed=None, ran=True
    )
    assert (seen.ending.cause, seen.outputs) == (cause, {})
