"""Whose doing it was when a call ended: the provider's, the runtime's or the agent's."""

from attrs import evolve

from harness.adapters.base import Stream, exited
from harness.records.rows import Ending, Observation
from harness.sandbox.processes import ProcessExit


def ending_of(
    ended: ProcessExit, allowed: float, stream: Stream | None, trouble: Ending | None, stderr: str
) -> Ending:
    """`trouble` is what the gateway saw go wrong with the last reply."""
    if ended.failure:
        why = ": ".join(filter(None, (ended.failure, stderr)))
        return Ending("runtime", f"the program could not be started: {why}")
    if ended.survivors:
        return Ending("runtime", "the harness lost hold of the call's processes")
    if ended.timed_out:
        return _timed_out(allowed, stream, trouble)
    ending = stream.ending(ended.exit_code) if stream else _by_exit_code(ended.exit_code)
    if trouble and (trouble.cause == "output" or ending.cause in ("runtime", "provider")):
        return trouble
    if ending.cause == "runtime" and stderr:
        return evolve(ending, detail=f"{ending.detail}: {stderr}")
    return ending


def _timed_out(allowed: float, stream: Stream | None, trouble: Ending | None) -> Ending:
    if trouble and trouble.cause != "output":
        return evolve(trouble, detail=f"timed out while retrying: {trouble.detail}")
    if stream and stream.retrying:
        return Ending("provider", "timed out while retrying the provider")
    return Ending("seconds", f"timed out after {allowed:g} seconds")


def _by_exit_code(exit_code: int | None) -> Ending:
    if exit_code == 0:
        return Ending("finished")
    return Ending("runtime", f"the command {exited(exit_code)}")


def with_ending(seen: Observation, ending: Ending) -> Observation:
    """Another ending takes the place of the runtime's own, whose exit status stays."""
    return evolve(seen, ending=evolve(ending, exit_code=seen.ending.exit_code))
