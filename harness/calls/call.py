"""One call on this machine, from an empty folder to an observation."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.base import ceilings
from harness.calls.agent_run import AgentRun
from harness.calls.blame import graded
from harness.calls.context import CallContext, RunContext
from harness.calls.endings import unless_the_machine_failed
from harness.calls.evidence import Evidence
from harness.calls.launching import access_of, places_of, prepare_launch
from harness.calls.probes import probes_for
from harness.calls.spec import CallControl, CallInProgress, CallSpec, Coordinator
from harness.calls.storing import Storing
from harness.records.rows import Ending, Observation, Tokens
from harness.rooms.environments import SetUpChangedError
from harness.sandbox.base import SandboxError


@contextmanager
def make_call(
    run: RunContext, spec: CallSpec, coordinator: Coordinator, control: CallControl
) -> Iterator[Observation]:
    """The folder and the sandbox are removed on leaving the block, while the row is written."""
    with run.call_folders.lend() as folder, ExitStack() as sessions:
        with CallInProgress.begin(spec, coordinator, control, run.workspace) as call:
            try:
                seen = _observe(CallContext(run, call, folder), sessions)
            except SandboxError as error:
                why = run.scrubber.text(f"the container could not start: {error}")
                ending = call.interruption or Ending("runtime", why[: ceilings.REASON_CHARACTERS])
                seen = Observation(ending=ending, reported=Tokens())
            except SetUpChangedError as error:
                why = f"a pin changed in mid-run: the environment: {error}"
                seen = Observation(ending=Ending("drift", why))
        yield unless_the_machine_failed(seen, run.workspace.machine, call.began)


def _observe(context: CallContext, sessions: ExitStack) -> Observation:
    call, around = context.call, context.around

    # 1. Make the room, and the files that the launch needs beside it.
    room = context.make_room()
    evidence = Evidence(context)
    places = places_of(context, evidence.requests)
    launch = prepare_launch(context, places)

    # 2. Open the sandbox.
    session = sessions.enter_context(context.site.open(access_of(context), call.launcher))
    if room:
        session.furnish(room, context.agent.facts.skills_folder)

    # 3. Once the call's line is on disk, run the agent while the probes watch.
    call.control.await_release()
    probes = probes_for(context, evidence)
    seen, ran = AgentRun(context, evidence, probes).observe(session, launch, places)
    if around.built and around.is_isolated:  # every call shares it
        around.built.verify_env()

    # 4. Store the work.
    was_refused = seen.ending.cause == "refusal"
    seen, submission = Storing(context, session, room).store(seen, probes, ran=ran)

    # 5. Grade it.
    if submission is None or call.spec.grader is None or was_refused:
        return seen
    chunks = call.coordinator.chunks
    grader = context.pinned.graders.grader(call.spec.grader, chunks, call.workspace, call.launcher)
    return graded(seen, submission, grader, call)
