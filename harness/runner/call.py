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
from harness.runner.aftermath import Aftermath
from harness.runner.bench import Bench
from harness.runner.endings import ending_of
from harness.runner.orders import Desk, Halt, Order
from harness.sandbox import rooms
from harness.sandbox.capture import Capture
from harness.sandbox.isolation import View, run_within
from harness.sandbox.processes import GRACE_SECONDS, Exit, Job, Keeper

if TYPE_CHECKING:
    from harness.gateway.channel import Channel
    from harness.runner.audit import Auditor

# Enough for an answer at its cap in any script, and for the line that explains a failure.
_GLIMPSE_BYTES = 8 * ceilings.ANSWER_CHARACTERS + 16


class LocalExecutor:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    def vacancy(self) -> bool:
        return True

    def assign(self) -> None:
        return None

    @contextmanager
    def perform(self, order: Order, desk: Desk, halt: Halt) -> Iterator[Observation]:
        with self._bench.lodgings.lend() as folder:
            with self._bench.keepers.borrow() as keeper:
                halt.stops(keeper.stop)
                try:
                    seen = _Call(self._bench, order, desk, halt, keeper, folder).make()
                finally:
                    halt.stops(None)
            yield seen

    def close(self) -> None:
        self._bench.close()


class _Call:
    def __init__(
        self, bench: Bench, order: Order, desk: Desk, halt: Halt, keeper: Keeper, folder: str
    ) -> None:
        self._bench, self._order, self._desk, self._halt = bench, order, desk, halt
        self._keeper, self._folder = keeper, folder
        self._deadline = time.monotonic() + order.seconds_left
        self._arm = bench.lock.arms[order.call.arm]
        self._kit = bench.kits[order.call.arm]
        self._adapter = ADAPTERS[self._arm.runtime.adapter]
        self._in_place = self._arm.runtime.room == "in-place"
        self._room = str(bench.layout.workdir) if self._in_place else f"{folder}/room"
        self._tools = f"{folder}/bin"
        self._stream = self._adapter.stream()
        self._reported = 0

    def make(self) -> Observation:
        bench, order = self._bench, self._order
        after = Aftermath(bench, order, self._desk, self._room)
        files = self._furnish()
        channel = self._channel(files)
        task = task_of(bench.lock, order.call.arm, order.call.step, order.prompt, order.files)
        places = self._places(channel)
        launch = whole_launch(task, places, self._tools, bench.environ)
        for folder in launch.folders:
            os.mkdir(folder)
        job = Job(
            argv=launch.argv,
            env=launch.env,
            cwd=self._room,
            stdin=launch.stdin,
            seconds=order.call.seconds_allowed,
            grace=min(GRACE_SECONDS, (order.seconds_left - order.call.seconds_allowed) / 2),
            marker=f"{bench.marker}-{order.call.call}-",
        )
        trace = (
            Trace(self._stream, self._subjects(files, after), bench.scrubber)
            if self._stream
            else None
        )
        self._halt.await_release()
        auditor = self._auditor()
        stdout, stderr = (self._capture(name, auditor) for name in ("stdout", "stderr"))

        ended = self._run(job, places, channel, trace, stdout, stderr)

        ending = self._ending(ended, channel, stderr)
        seen: dict[str, Any] = {"seconds": ended.seconds and round(ended.seconds, 6)}
        seen |= self._testimony(trace, files, stdout)
        if ended.failure:
            seen["reported"] = Tokens()  # nothing ran, so nothing was spent
        if channel:
            seen |= self._from_gateway(channel, seen)
        elif parts := self._adapter.recorded_context(task, places):
            seen["context"] = self._fingerprinter(files).context(parts, "session")
        if bench.lock.keep.transcripts:
            seen["logs"] = {
                "stdout": stdout.keep(self._desk.put),
                "stderr": stderr.keep(self._desk.put),
            }
        if auditor:
            seen |= auditor.finish(ended, self._desk.put)
        observation = Observation(ending=ending, **seen)
        listed = trace.artifact_listed if trace else None
        return after.complete(observation, listed, self._keeper, self._halt, self._deadline)

    def _furnish(self) -> dict[str, bytes]:
        """Make the call's folders, and give the bytes of each file whose reads are followed."""
        order = self._order
        if not self._in_place:
            rooms.stage(self._room, order.room, self._desk.read)
        if self._kit.tools:
            os.mkdir(self._tools)
            for name, script in self._bench.tool_scripts(order.call.arm).items():
                rooms.write_new(f"{self._tools}/{name}", script, executable=True)
        if self._stream is None and self._arm.provider is None:
            return {}
        paths = [file["path"] for file in order.files]
        if self._arm.artifact and self._arm.artifact.path in order.room.files:
            paths.append(self._arm.artifact.path)
        return {path: self._desk.read(order.room.files[path].sha256) for path in paths}

    def _places(self, channel: "Channel | None") -> Places:
        gateway = self._bench.gateway
        return Places(
            program=self._kit.program,
            args=self._kit.args,
            room=self._room,
            home=f"{self._folder}/home",
            tmp=f"{self._folder}/tmp",
            readable=(*self._kit.readable, *([self._tools] if self._kit.tools else [])),
            user_home=self._bench.environ.get("HOME", f"{self._folder}/home"),
            user_config=str(self._kit.user_config)
            if "HOME" in self._bench.environ
            else f"{self._folder}/home",
            session=str(uuid.uuid4()),
            gateway=gateway.base_url(channel) if gateway and channel else "",
            token=channel.token if channel else "",
        )

    def _subjects(self, files: dict[str, bytes], after: Aftermath) -> Subjects:
        names = {
            spelling: tool
            for tool, argv in self._kit.tools.items()
            for spelling in (tool, f"{self._tools}/{tool}", argv[-1])
        }
        spellings = {self._room, os.path.realpath(self._room), self._room.removeprefix("/private")}
        return Subjects(files=files, rooms=spellings, tools=names, artifact=after.artifact_path)

    def _fingerprinter(self, files: dict[str, bytes]) -> Fingerprinter:
        paths = dict.fromkeys(self._kit.readable, "{pinned}") | {self._folder: "{call}"}
        paths[re.sub(r"[^A-Za-z0-9]", "-", self._folder)] = "{call}"  # as Claude Code spells it
        # Text that the plan itself supplies is no leak, even if the user's file has it too.
        supplied = b"\n".join((self._order.prompt, *files.values())).decode(errors="replace")
        supplied = supplied.replace("\r\n", "\n")
        private = self._bench.private[self._order.call.arm]
        unsupplied = {n: t for n, t in private.items() if t not in supplied}
        return Fingerprinter(self._adapter, paths, self._order.instructions, unsupplied)

    def _channel(self, files: dict[str, bytes]) -> "Channel | None":
        if (provider := self._arm.provider) is None:
            return None
        from harness.gateway.channel import Channel
        from harness.gateway.witness import Witness

        order = self._order
        return Channel(
            call=order.call.call,
            provider=provider,
            key=self._bench.environ.get(provider.key_env or "", "").strip() or None,
            model=self._arm.runtime.model_at(order.call.step),
            limits=self._bench.lock.limits,
            golden=order.golden,
            teller=self._desk,
            witness=Witness(
                self._adapter, self._fingerprinter(files), order.prompt.decode(), files
            ),
            scrub=self._bench.scrubber.text,
            stop=self._halt.soon,
        )

    def _auditor(self) -> "Auditor | None":
        if (audit := self._bench.lock.audit) is None:
            return None
        from harness.runner.audit import Auditor

        return Auditor(audit, self._bench, self._keeper.pid, in_place=self._in_place)

    def _capture(self, name: str, auditor: "Auditor | None") -> Capture:
        limit = ceilings.KEPT_BYTES if self._bench.lock.keep.transcripts else _GLIMPSE_BYTES
        return Capture(self._bench.scrubber, limit, *(auditor.listeners(name) if auditor else ()))

    def _run(
        self,
        job: Job,
        places: Places,
        channel: "Channel | None",
        trace: Trace | None,
        stdout: Capture,
        stderr: Capture,
    ) -> Exit:
        def follow(chunk: bytes) -> None:
            stdout.feed(chunk)
            if trace:
                trace.feed(chunk)
                self._watch_usage()

        gateway, walls = self._bench.gateway, self._kit.walls
        writes = self._arm.runtime.access == "write"
        view = View(
            readable=(*places.readable, *([self._room] if not writes else [])),
            writable=(places.tmp, places.home, *([self._room] if writes else [])),
            gateway=gateway.for_sandbox() if gateway and channel and walls.program else None,
        )
        with ExitStack() as stack:
            if gateway and channel:
                stack.enter_context(gateway.serving(channel))
            ended = run_within(
                walls, view, self._keeper, job, (follow, stderr.feed), lambda: self._halt.ending
            )
        stdout.finish()
        stderr.finish()
        if trace:
            trace.finish()
        return ended

    def _watch_usage(self) -> None:
        stream, limits = self._stream, self._bench.lock.limits
        if stream is None or self._arm.provider or stream.tokens_at_least == self._reported:
            return
        self._reported = stream.tokens_at_least
        if limits.metered or limits.tokens_per_call:
            breach = self._desk.observe(self._order.call.call, self._reported, stream.tokens)
            if breach and not stream.over:
                self._halt.now(breach)

    def _ending(self, ended: Exit, channel: "Channel | None", stderr: Capture) -> Ending:
        allowed = self._order.call.seconds_allowed
        if self._halt.ending:
            ending = self._halt.ending
        elif ended.timed_out and allowed < self._bench.lock.limits.seconds_per_call:
            ending = Ending("budget", "the run's limit on seconds was reached")
        else:
            trouble = channel.trouble if channel else None
            ending = ending_of(ended, allowed, self._stream, trouble, stderr.last_line())
        detail = " ".join(self._bench.scrubber.text(ending.detail or "").split())
        detail = detail.replace(self._folder, "{call}")[: ceilings.REASON_CHARACTERS]
        return evolve(ending, detail=detail or None, exit_code=ended.exit_code)

    def _testimony(
        self, trace: Trace | None, files: dict[str, bytes], stdout: Capture
    ) -> dict[str, Any]:
        """What the runtime's own output says."""
        stream, scrubber = self._stream, self._bench.scrubber
        if stream is None or trace is None:
            reads = {path: Read(supplied_sha256=sha256(data)) for path, data in files.items()}
            return {
                "reads": reads,
                **_answer(stdout.data()[:_GLIMPSE_BYTES].decode(errors="replace")),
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

    def _from_gateway(self, channel: "Channel", seen: dict[str, Any]) -> dict[str, Any]:
        models = (*channel.models, *seen.get("models_seen", ()))
        return {
            "context": channel.witness.context,
            "models_seen": tuple(dict.fromkeys(models)),
            "reads": {
                p: evolve(read, sent=p in channel.witness.sent) for p, read in seen["reads"].items()
            },
        }


def _answer(text: str) -> dict[str, Any]:
    limit = ceilings.ANSWER_CHARACTERS
    return {"answer": text[:limit], "answer_cut": len(text) > limit}
