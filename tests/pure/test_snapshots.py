"""Storing a room obeys a signal and the run's clock."""

import math
import time
from types import SimpleNamespace

import pytest

from harness.base.digests import sha256
from harness.base.scrub import Scrubber
from harness.calls.probes import Outputs
from harness.calls.spec import CallControl, CallInProgress
from harness.calls.storing import Storing
from harness.processes.jobs import Launcher
from harness.records.formats import load_lock
from harness.records.lock import Tree
from harness.records.rows import Ending, Observation
from harness.rooms.environments import Surroundings
from support import FORMAT_1


@pytest.mark.parametrize(("stopped", "cause"), [(True, "signal"), (False, "budget")])
def test_storing_a_room_ends_when_the_call_is_overdue(tmp_path, stopped, cause):
    (tmp_path / "room").mkdir()
    (tmp_path / "room/out").write_text("kept")
    lock = load_lock((FORMAT_1 / "runs/verdicts/lock.json").read_bytes(), "a lock")
    control, long_ago = CallControl(), time.monotonic() - 60
    if stopped:
        control.now(Ending("signal"))
        control.stopped_at = long_ago
    launcher = Launcher(
        supervisor=None, marker="", scratch="", deadline=math.inf if stopped else long_ago
    )
    context = SimpleNamespace(
        call=CallInProgress(None, None, control, None, launcher, long_ago),
        lock=lock,
        spec=SimpleNamespace(room=Tree()),
        around=Surroundings.of(str(tmp_path)),
        scrubber=Scrubber(),
        put=sha256,
        is_in_place=False,
    )
    seen, _ = Storing(context, None, None).store(
        Observation(ending=Ending("finished")), [Outputs(context, None)], ran=False
    )
    assert (seen.ending.cause, seen.outputs) == (cause, {})
