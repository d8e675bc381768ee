"""One call, from an empty folder to an observation."""

import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from attrs import evolve

from harness.agents import adapter_named
from harness.agents.base import Places
from harness.agents.probes.delivery import unconnected
from harness.base import ceilings
from harness.pins.launches import task_of, whole_launch
from harness.records.rows import Ending, Observation, Tokens
from harness.rooms.live import LiveRoom
from harness.rooms.making import Room
from harness.rooms.set_ups import SetUpChangedError
from harness.rules.calls.prices import answered_instead, unknown_name
from harness.runner.context import RunContext
from harness.runner.endings import OUT_OF_TIME, ending_of, fit_to_store, unless_the_machine_failed
from harness.runner.evidence import CallEvidence
from harness.runner.executor import CallControl, CallSpec, Coordinator
from harness.runner.in_progress import CallInProgress
from harness.runner.launch_files import (
    fetch_server_logs,
    last_words_of,
    tools_folder,
    write_launch_files,
)
from harness.runner.lingering import LingerWatch
from harness.runner.observations import ANSWER_BYTES
from harness.runner.results import CallResults
from harness.sandbox.capture import Capture
from harness.sandbox.isolation import View, run_within
from harness.sandbox.live import Launcher
from harness.sandbox.processes import GRACE_SECONDS, Job, ProcessExit
from harness.sandbox.steps import ContainerError

if TYPE_CHECKING:
    from harness.gateway.call import GatewayCall
    from harness.runner.measurements import Measurements


class LocalExecutor:
    def __init__(self, context: RunContext) -> None:
        self._context = context

    def vacancy(self) -> bool:
        return True

    def assign(self) -> None:
        return None

    @contextmanager
    def perform(
        self, spec: CallSpec, coordinator: Coordinator, control: CallControl
    ) -> Iterator[Observation]:
        with self._context.call_folders.lend() as folder, ExitStack() as containers:
            with CallInProgress.begin(spec, coordinator, control, self._context.workspace) as call:
                try:
                    seen = _Call(self._context, call, folder).make(containers)
                except ContainerError as error:
                    seen = Observation(ending=_unstarted(call, error), reported=Tokens())
                except SetUpChangedError as error:
                    changed = f"a pin changed in mid-run: the environment: {error}"
                    seen = Observation(ending=Ending("drift", changed))
            yield unless_the_machine_failed(seen, call.workspace.machine, call.began)

    def close(self) -> None:
        self._context.close()


def _unstarted(call: CallInProgress, error: ContainerError) -> Ending:
    why = call.workspace.scrubber.text(f"the container could not start: {error}")
    return call.interruption or Ending("runtime", why[: ceilings.REASON_CHARACTERS])


class _Call:
    def __init__(self, context: RunContext, call: CallInProgress, folder: str) -> None:
        self._context, self._call, self._folder = context, call, folder
        self._spec, self._coordinator, self._control = call.spec, call.coordinator, call.control
        self._arm = context.lock.arms[call.spec.call.arm]
        self._pinned = context.runtimes[call.spec.call.arm]
        self._adapter = adapter_named(self._arm.runtime.adapter)
        self._in_place = self._arm.runtime.room == "in-place"
        self._room = str(context.layout.workdir) if self._in_place else f"{folder}/room"
        key, isolation = call.spec.recipe.environment, self._pinned.isolation
        self._around = self._pinned.environments.around(key, isolation, folder, context.environ)
        self._seen_room = self._around.isolation.room_path(self._room)
        self._seconds = context.lock.seconds_for(call.spec.call.case, call.spec.call.arm)
        self._limits = context.lock.limits_of(call.spec.call.arm)
        self._tools, self._servers = tools_folder(folder), f"{folder}/servers"
        self._evidence = CallEvidence(
            context, call.spec, call.coordinator, self._around, self._seen_room
        )
        self._stream, self._trace = self._evidence.stream, self._evidence.trace
        self._reported = 0
        self._linger = LingerWatch(self._stream, call.supervisor.stop)

    def make(self, containers: ExitStack) -> Observation:
        """A live container is handed to `containers`, which removes it while the row is written."""
        context, spec = self._context, self._spec
        room = (
            None
            if self._in_place
            else context.workspace.rooms.make(spec.recipe, self._around, self._coordinator.chunks)
        )
        gateway_call = self._gateway_call()
        task = task_of(context.lock, spec.call.arm, spec.call.step, spec.prompt, spec.files)
        # The lock's copies of these two lack the credentials in their addresses.
        runtime = evolve(task.runtime, env=self._pinned.env, settings=self._pinned.settings)
        task = evolve(
            task, runtime=runtime, limits=evolve(task.limits, seconds_per_call=self._seconds)
        )
        places = self._places(gateway_call)
        launch = whole_launch(task, places, self._tools, context.environ, self._around)
        write_launch_files(self._pinned, launch, task, places, self._around)
        view, live, seconds_left = self._view(places, gateway_call), None, spec.seconds_left
        if room and self._around.terms.live:
            live = containers.enter_context(self._live_room(room, view))
            seconds_left = max(self._call.deadline - time.monotonic(), 0)
        results = CallResults(context.lock, self._call, self._room, room, live)
        seconds = min(spec.call.seconds_allowed, seconds_left)
        grace = min(GRACE_SECONDS, (seconds_left - seconds) / 2)
        job = Job(
            argv=launch.argv,
            env=launch.env,
            cwd=self._seen_room if live else self._room,
            stdin=launch.stdin,
            seconds=seconds,
            most_seconds=seconds_left - 2 * grace,
            grace=grace,
            marker=context.workspace.new_marker(),
        )
        self._control.await_release()
        measurements = self._measurements()
        stdout, stderr = (self._capture(name, measurements) for name in ("stdout", "stderr"))

        launched = time.monotonic()
        ended = self._run(job, view, live, gateway_call, (stdout, stderr))
        ended = evolve(ended, cut_short=ended.cut_short or seconds < self._seconds)

        seen = self._timing(ended, launched, gateway_call)
        self._control.agent_has_ended()
        if live:
            fetch_server_logs(live, self._arm.mcp, places)
        ending = self._ending(ended, places, gateway_call, stderr, lingered=seen["lingered"])
        seen |= self._evidence.gathered(stdout, gateway_call, task, places)
        if ended.failure:
            seen["reported"] = Tokens()  # nothing ran, so nothing was spent
        if context.lock.keep.transcripts:
            seen["logs"] = {
                "stdout": stdout.keep(self._coordinator.put),
                "stderr": stderr.keep(self._coordinator.put),
            }
        if measurements:
            seen |= measurements.finish(ended, self._coordinator.put)
        observation = Observation(ending=ending, **seen)
        listed = self._trace.listings.listed if self._trace else None
        if self._around.built and self._around.isolation.program:
            self._around.built.verify_env()
        ran = not (ended.failure or ended.survivors)
        return results.complete(observation, self._pinned.graders, listed=listed, ran=ran)

    @property
    def _own_readable(self) -> tuple[str, ...]:
        written = {self._tools: self._pinned.tools, self._servers: self._pinned.servers}
        return *self._pinned.readable, *(folder for folder, held in written.items() if held)

    def _places(self, gateway_call: "GatewayCall | None") -> Places:
        gateway = self._context.gateway
        return Places(
            program=self._pinned.program,
            args=self._pinned.args,
            room=self._seen_room,
            home=f"{self._folder}/home",
            tmp=f"{self._folder}/tmp",
            servers=self._servers,
            readable=(*self._own_readable, *self._around.readable),
            user_home=self._context.environ.get("HOME", f"{self._folder}/home"),
            user_config=str(self._pinned.user_config)
            if "HOME" in self._context.environ and self._pinned.user_config
            else f"{self._folder}/home",
            session=str(uuid.uuid4()),
            gateway=gateway.base_url(gateway_call) if gateway and gateway_call else "",
            token=gateway_call.token if gateway_call else "",
        )

    def _view(self, places: Places, gateway_call: "GatewayCall | None") -> View:
        gateway, writes = self._context.gateway, self._arm.runtime.access == "write"
        is_relayed = gateway_call and self._around.isolation.program
        view = View(
            readable=(*self._own_readable, *([self._room] if not writes else [])),
            writable=(places.tmp, places.home, *([self._room] if writes else [])),
            room=self._room,
            gateway=gateway.for_sandbox() if gateway and is_relayed else None,
        )
        return self._around.shown_in(view)

    def _live_room(self, room: Room, view: View) -> AbstractContextManager[LiveRoom]:
        launcher = Launcher(
            supervisor=self._call.supervisor,
            marker=self._context.workspace.new_marker(),
            stopped=lambda: self._control.interruption,
            deadline=self._call.deadline,
        )
        shown = evolve(view, readable=self._pinned.readable)  # the call's own files are copied in
        return LiveRoom.for_an_agent(room, launcher, shown, self._adapter.skills_folder)

    def _gateway_call(self) -> "GatewayCall | None":
        if (provider := self._arm.provider) is None:
            return None
        from harness.gateway.call import CallTerms, GatewayCall, Waits, key_of

        spec, lock = self._spec, self._context.lock
        terms = CallTerms(
            call=spec.call.call,
            provider=provider,
            key=key_of(provider, self._context.environ),
            model=self._arm.runtime.model_at(spec.call.step),
            served_as=spec.call.served_as,
            has_helpers=self._adapter.has_helper_models,
            limits=self._limits,
            prices=lock.prices,
            golden=spec.golden,
        )
        evidence, steps = self._evidence.for_gateway()
        waits = Waits(self._seconds, self._call.deadline, self._call.supervisor.grant)
        return GatewayCall(
            terms,
            self._coordinator,
            evidence,
            waits,
            self._context.scrubber.text,
            self._control.soon,
            steps,
        )

    def _measurements(self) -> "Measurements | None":
        if (measure := self._context.lock.measure) is None:
            return None
        from harness.runner.measurements import Measurements

        return Measurements(
            measure, self._context, self._call.supervisor.pid, in_place=self._in_place
        )

    def _capture(self, name: str, measurements: "Measurements | None") -> Capture:
        limit = ceilings.KEPT_BYTES if self._context.lock.keep.transcripts else ANSWER_BYTES
        return Capture(
            self._context.scrubber, limit, *(measurements.listeners(name) if measurements else ())
        )

    def _run(
        self,
        job: Job,
        view: View,
        live: LiveRoom | None,
        gateway_call: "GatewayCall | None",
        outputs: tuple[Capture, Capture],
    ) -> ProcessExit:
        trace, (stdout, stderr) = self._trace, outputs

        def follow(chunk: bytes) -> None:
            stdout.feed(chunk)
            if trace:
                trace.feed(chunk)
                self._watch_usage()
                self._watch_model()
                self._watch_servers()
                self._linger.follow()

        def follow_stderr(chunk: bytes) -> None:
            stderr.feed(chunk)
            if trace:
                trace.feed_stderr(chunk)

        def stopped() -> object:
            return self._control.ending

        gateway, sinks = self._context.gateway, (follow, follow_stderr)
        with ExitStack() as stack:
            stack.callback(self._linger.close)
            if gateway and gateway_call:
                stack.enter_context(gateway.serving(gateway_call))
            if live:
                ended = live.container.run(job, live.terms.user, *sinks, stopped)
            else:
                isolation, supervisor = self._around.isolation, self._call.supervisor
                ended = run_within(isolation, view, supervisor, job, sinks, stopped)
        stdout.finish()
        stderr.finish()
        if trace:
            trace.finish()
        return ended

    def _watch_usage(self) -> None:
        stream, limits = self._stream, self._limits
        if stream is None or self._arm.provider or stream.tokens_at_least == self._reported:
            return
        self._reported = stream.tokens_at_least
        if limits.metered or limits.tokens_per_call:
            breach = self._coordinator.observe(self._spec.call.call, self._reported, stream.tokens)
            if breach and not stream.over:
                self._control.now(breach)

    def _watch_model(self) -> None:
        """With no gateway, the stream is the first to show that another model answers."""
        call = self._spec.call
        if self._stream and self._stream.models and not (self._arm.provider or self._stream.over):
            requested = self._arm.runtime.model_at(call.step)
            if other := unknown_name(requested, call.served_as, self._stream.models):
                self._control.soon(Ending("model", answered_instead(requested, other)))

    def _watch_servers(self) -> None:
        if self._stream and self._stream.failed_servers and not self._control.ending:
            self._control.now(unconnected(self._stream.failed_servers[0]))

    def _timing(
        self, ended: ProcessExit, launched: float, gateway_call: "GatewayCall | None"
    ) -> dict[str, Any]:
        """The agent's time leaves out waits for the provider, and lingering after its result."""
        seconds, over_at = ended.seconds, self._linger.over_at
        # A runtime may answer the signal at its time limit with a result, which is then too late.
        in_time = over_at is not None and over_at < ended.stopped_at
        lingered = in_time and (self._linger.stopped_it or ended.timed_out)
        if seconds is None:
            return {"lingered": False}
        if lingered and over_at:
            seconds = min(seconds, over_at - launched)
        waited = gateway_call.waits.seconds(launched + seconds) if gateway_call else 0
        return {
            "seconds": round(max(seconds - waited, 0), 6),
            "waited": round(waited, 6),
            "lingered": lingered,
        }

    def _ending(
        self,
        ended: ProcessExit,
        places: Places,
        gateway_call: "GatewayCall | None",
        stderr: Capture,
        *,
        lingered: bool,
    ) -> Ending:
        allowed = self._spec.call.seconds_allowed
        judged = evolve(ended, timed_out=False, exit_code=0) if lingered else ended
        if self._control.ending:
            ending = self._control.ending
        elif self._stream and self._stream.failed_servers:
            ending = unconnected(self._stream.failed_servers[0])
        elif judged.timed_out and ended.cut_short:
            ending = OUT_OF_TIME
        else:
            ending = ending_of(judged, allowed, self._stream, gateway_call, stderr.last_line())
        for server in self._arm.mcp if ending.cause == "server" else ():
            if ending == unconnected(server) and (said := last_words_of(server, places)):
                ending = evolve(ending, detail=f"{ending.detail}: {said}")
        detail = fit_to_store(ending.detail or "", self._context.scrubber)
        detail = detail.replace(self._folder, "{call}")[: ceilings.REASON_CHARACTERS]
        return evolve(ending, detail=detail or None, exit_code=ended.exit_code)
