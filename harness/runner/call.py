"""One call, from an empty folder to an observation."""

import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from attrs import evolve

from harness import ceilings
from harness.adapters import ADAPTERS
from harness.adapters.base import Places
from harness.adapters.context import Fingerprinter
from harness.adapters.trace import Subjects, Trace
from harness.digests import sha256
from harness.freeze.launches import task_of, whole_launch
from harness.records.rows import Ending, Observation, Read, Tokens
from harness.rooms.staging import stage, write_new
from harness.runner.context import RunContext
from harness.runner.endings import ending_of
from harness.runner.executor import CallControl, CallSpec, Coordinator
from harness.runner.results import CallResults
from harness.sandbox.capture import Capture
from harness.sandbox.isolation import View, run_within
from harness.sandbox.processes import GRACE_SECONDS, Job, ProcessExit, Supervisor

if TYPE_CHECKING:
    from harness.gateway.call import GatewayCall
    from harness.runner.measurements import Measurements

# Enough for an answer at its cap in any script, and for the line that explains a failure.
_UNKEPT_BYTES = 8 * ceilings.ANSWER_CHARACTERS + 16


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
        with self._context.call_folders.lend() as folder:
            with self._context.supervisors.borrow() as supervisor:
                control.stops(supervisor.stop)
                try:
                    seen = _Call(
                        self._context, spec, coordinator, control, supervisor, folder
                    ).make()
                finally:
                    control.stops(None)
            yield seen

    def close(self) -> None:
        self._context.close()


class _Call:
    def __init__(
        self,
        context: RunContext,
        spec: CallSpec,
        coordinator: Coordinator,
        control: CallControl,
        supervisor: Supervisor,
        folder: str,
    ) -> None:
        self._context, self._spec, self._coordinator, self._control = (
            context,
            spec,
            coordinator,
            control,
        )
        self._supervisor, self._folder = supervisor, folder
        self._deadline = time.monotonic() + spec.seconds_left
        self._arm = context.lock.arms[spec.call.arm]
        self._pinned = context.runtimes[spec.call.arm]
        self._adapter = ADAPTERS[self._arm.runtime.adapter]
        self._in_place = self._arm.runtime.room == "in-place"
        self._room = str(context.layout.workdir) if self._in_place else f"{folder}/room"
        self._tools = f"{folder}/bin"
        self._stream = self._adapter.stream()
        self._reported = 0

    def make(self) -> Observation:
        context, spec = self._context, self._spec
        after = CallResults(context, spec, self._coordinator, self._room)
        files = self._prepare_room()
        gateway_call = self._gateway_call(files)
        task = task_of(context.lock, spec.call.arm, spec.call.step, spec.prompt, spec.files)
        places = self._places(gateway_call)
        launch = whole_launch(task, places, self._tools, context.environ)
        for folder in launch.folders:
            os.mkdir(folder)
        job = Job(
            argv=launch.argv,
            env=launch.env,
            cwd=self._room,
            stdin=launch.stdin,
            seconds=spec.call.seconds_allowed,
            grace=min(GRACE_SECONDS, (spec.seconds_left - spec.call.seconds_allowed) / 2),
            marker=f"{context.marker}-{spec.call.call}-",
        )
        trace = (
            Trace(self._stream, self._subjects(files, after), context.scrubber)
            if self._stream
            else None
        )
        self._control.await_release()
        measurements = self._measurements()
        stdout, stderr = (self._capture(name, measurements) for name in ("stdout", "stderr"))

        ended = self._run(job, places, gateway_call, trace, stdout, stderr)

        ending = self._ending(ended, gateway_call, stderr)
        seen: dict[str, Any] = {"seconds": ended.seconds and round(ended.seconds, 6)}
        seen |= self._from_stream(trace, files, stdout)
        if ended.failure:
            seen["reported"] = Tokens()  # nothing ran, so nothing was spent
        if gateway_call:
            seen |= self._from_gateway(gateway_call, seen)
        elif parts := self._adapter.recorded_context(task, places):
            seen["context"] = self._fingerprinter(files).context(parts, "session")
        if context.lock.keep.transcripts:
            seen["logs"] = {
                "stdout": stdout.keep(self._coordinator.put),
                "stderr": stderr.keep(self._coordinator.put),
            }
        if measurements:
            seen |= measurements.finish(ended, self._coordinator.put)
        observation = Observation(ending=ending, **seen)
        listed = trace.artifact_listed if trace else None
        return after.complete(observation, listed, self._supervisor, self._control, self._deadline)

    def _prepare_room(self) -> dict[str, bytes]:
        """Make the call's folders, and give the bytes of each file whose reads are followed."""
        spec = self._spec
        if not self._in_place:
            stage(self._room, spec.room, self._coordinator.read)
        if self._pinned.tools:
            os.mkdir(self._tools)
            for name, script in self._context.tool_scripts(spec.call.arm).items():
                write_new(f"{self._tools}/{name}", script, executable=True)
        if self._stream is None and self._arm.provider is None:
            return {}
        paths = [file["path"] for file in spec.files]
        if self._arm.artifact and self._arm.artifact.path in spec.room.files:
            paths.append(self._arm.artifact.path)
        return {path: self._coordinator.read(spec.room.files[path].sha256) for path in paths}

    def _places(self, gateway_call: "GatewayCall | None") -> Places:
        gateway = self._context.gateway
        return Places(
            program=self._pinned.program,
            args=self._pinned.args,
            room=self._room,
            home=f"{self._folder}/home",
            tmp=f"{self._folder}/tmp",
            readable=(*self._pinned.readable, *([self._tools] if self._pinned.tools else [])),
            user_home=self._context.environ.get("HOME", f"{self._folder}/home"),
            user_config=str(self._pinned.user_config)
            if "HOME" in self._context.environ
            else f"{self._folder}/home",
            session=str(uuid.uuid4()),
            gateway=gateway.base_url(gateway_call) if gateway and gateway_call else "",
            token=gateway_call.token if gateway_call else "",
        )

    def _subjects(self, files: dict[str, bytes], after: CallResults) -> Subjects:
        names = {
            spelling: tool
            for tool, argv in self._pinned.tools.items()
            for spelling in (tool, f"{self._tools}/{tool}", argv[-1])
        }
        spellings = {self._room, os.path.realpath(self._room), self._room.removeprefix("/private")}
        return Subjects(files=files, rooms=spellings, tools=names, artifact=after.artifact_path)

    def _fingerprinter(self, files: dict[str, bytes]) -> Fingerprinter:
        paths = dict.fromkeys(self._pinned.readable, "{pinned}") | {self._folder: "{call}"}
        paths[re.sub(r"[^A-Za-z0-9]", "-", self._folder)] = "{call}"  # as Claude Code spells it
        # Text that the plan itself supplies is no leak, even if the user's file has it too.
        supplied = b"\n".join((self._spec.prompt, *files.values())).decode(errors="replace")
        supplied = supplied.replace("\r\n", "\n")
        private = self._context.private[self._spec.call.arm]
        unsupplied = {n: t for n, t in private.items() if t not in supplied}
        return Fingerprinter(self._adapter, paths, self._spec.instructions, unsupplied)

    def _gateway_call(self, files: dict[str, bytes]) -> "GatewayCall | None":
        if (provider := self._arm.provider) is None:
            return None
        from harness.gateway.call import GatewayCall
        from harness.gateway.evidence import RequestEvidence

        spec = self._spec
        return GatewayCall(
            call=spec.call.call,
            provider=provider,
            key=self._context.environ.get(provider.key_env or "", "").strip() or None,
            model=self._arm.runtime.model_at(spec.call.step),
            limits=self._context.lock.limits,
            golden=spec.golden,
            budget=self._coordinator,
            evidence=RequestEvidence(
                self._adapter, self._fingerprinter(files), spec.prompt.decode(), files
            ),
            scrub=self._context.scrubber.text,
            stop=self._control.soon,
        )

    def _measurements(self) -> "Measurements | None":
        if (audit := self._context.lock.audit) is None:
            return None
        from harness.runner.measurements import Measurements

        return Measurements(audit, self._context, self._supervisor.pid, in_place=self._in_place)

    def _capture(self, name: str, measurements: "Measurements | None") -> Capture:
        limit = ceilings.KEPT_BYTES if self._context.lock.keep.transcripts else _UNKEPT_BYTES
        return Capture(
            self._context.scrubber, limit, *(measurements.listeners(name) if measurements else ())
        )

    def _run(
        self,
        job: Job,
        places: Places,
        gateway_call: "GatewayCall | None",
        trace: Trace | None,
        stdout: Capture,
        stderr: Capture,
    ) -> ProcessExit:
        def follow(chunk: bytes) -> None:
            stdout.feed(chunk)
            if trace:
                trace.feed(chunk)
                self._watch_usage()

        gateway, isolation = self._context.gateway, self._pinned.isolation
        writes = self._arm.runtime.access == "write"
        view = View(
            readable=(*places.readable, *([self._room] if not writes else [])),
            writable=(places.tmp, places.home, *([self._room] if writes else [])),
            gateway=gateway.for_sandbox()
            if gateway and gateway_call and isolation.program
            else None,
        )
        with ExitStack() as stack:
            if gateway and gateway_call:
                stack.enter_context(gateway.serving(gateway_call))
            ended = run_within(
                isolation,
                view,
                self._supervisor,
                job,
                (follow, stderr.feed),
                lambda: self._control.ending,
            )
        stdout.finish()
        stderr.finish()
        if trace:
            trace.finish()
        return ended

    def _watch_usage(self) -> None:
        stream, limits = self._stream, self._context.lock.limits
        if stream is None or self._arm.provider or stream.tokens_at_least == self._reported:
            return
        self._reported = stream.tokens_at_least
        if limits.metered or limits.tokens_per_call:
            breach = self._coordinator.observe(self._spec.call.call, self._reported, stream.tokens)
            if breach and not stream.over:
                self._control.now(breach)

    def _ending(
        self, ended: ProcessExit, gateway_call: "GatewayCall | None", stderr: Capture
    ) -> Ending:
        allowed = self._spec.call.seconds_allowed
        if self._control.ending:
            ending = self._control.ending
        elif ended.timed_out and allowed < self._context.lock.limits.seconds_per_call:
            ending = Ending("budget", "the run's limit on seconds was reached")
        else:
            trouble = gateway_call.trouble if gateway_call else None
            ending = ending_of(ended, allowed, self._stream, trouble, stderr.last_line())
        detail = " ".join(self._context.scrubber.text(ending.detail or "").split())
        detail = detail.replace(self._folder, "{call}")[: ceilings.REASON_CHARACTERS]
        return evolve(ending, detail=detail or None, exit_code=ended.exit_code)

    def _from_stream(
        self, trace: Trace | None, files: dict[str, bytes], stdout: Capture
    ) -> dict[str, Any]:
        """What the runtime's own output says."""
        stream, scrubber = self._stream, self._context.scrubber
        if stream is None or trace is None:
            reads = {path: Read(supplied_sha256=sha256(data)) for path, data in files.items()}
            return {
                "reads": reads,
                **_answer(stdout.data()[:_UNKEPT_BYTES].decode(errors="replace")),
            }
        return {
            **({} if stream.answer is None else _answer(scrubber.text(stream.answer))),
            "models_seen": tuple(map(scrubber.text, stream.models)),
            "reported": stream.tokens,
            "tokens_at_least": stream.tokens_at_least,
            "usd_estimate": stream.usd_estimate,
            "reads": trace.reads,
            "tools_used": tuple(sorted(trace.tools_used)),
            "events": tuple(trace.events),
            "events_dropped": trace.events_dropped,
        }

    def _from_gateway(self, gateway_call: "GatewayCall", seen: dict[str, Any]) -> dict[str, Any]:
        models = (*gateway_call.models, *seen.get("models_seen", ()))
        return {
            "context": gateway_call.evidence.context,
            "models_seen": tuple(dict.fromkeys(models)),
            "reads": {
                p: evolve(read, sent=p in gateway_call.evidence.sent)
                for p, read in seen["reads"].items()
            },
        }


def _answer(text: str) -> dict[str, Any]:
    limit = ceilings.ANSWER_CHARACTERS
    return {"answer": text[:limit], "answer_cut": len(text) > limit}
