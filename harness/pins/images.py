"""The container image of an environment: one that it names, or one built from its Dockerfile."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

from attrs import evolve, frozen

from harness.base import ceilings
from harness.base.digests import sha256, sha256_json
from harness.base.errors import InputError
from harness.base.paths import as_text, read_limited, resolve, shown
from harness.base.scrub import Scrubber
from harness.base.words import megabytes, seconds_in_words, shortened
from harness.integrity.layout import Layout
from harness.pins.hashing import Hasher
from harness.plans.plan_file import PlanFile
from harness.processes.capture import Capture
from harness.processes.jobs import Job
from harness.records.plan import Conditions, Runtime
from harness.rooms.workspace import Workspace
from harness.sandbox.base import Sandbox
from harness.sandbox.engines import ImageFacts, build_command, free_bytes, image_facts
from harness.sandbox.kinds import find_sandbox, sandbox_named

_STEP = re.compile(r"STEP \d|Step \d|#\d+ \[")


@frozen
class Image:
    """An environment's image. `sandbox` is no container if the environment has none."""

    sandbox: Sandbox
    dockerfile: Path | None = None
    lines: Sequence[str] = ()
    context: Path | None = None
    # The environment names it, so `build` may pull or build it.
    is_own: bool = False
    seconds: float | None = None

    @property
    def engine(self) -> Path:
        return Path(str(self.sandbox.program))

    @property
    def problem(self) -> str | None:
        return next((problem.message for problem in self.sandbox.problems()), None)

    @property
    def tag(self) -> str:
        return str(self.sandbox.runtime.image)

    @property
    def is_missing(self) -> bool:
        return bool(self.is_own and self.sandbox.program and not self.sandbox.image)

    @property
    def facts(self) -> ImageFacts:
        return image_facts(self.engine, str(self.sandbox.image))

    def found_again(self) -> "Image":
        return evolve(self, sandbox=find_sandbox(self.sandbox.runtime))

    def fetch(self, progress: Callable[[str], None]) -> None:
        """Pull it or build it."""
        engine, seconds = self.engine, self.seconds or ceilings.SET_UP_SECONDS
        log, unfinished = Capture(Scrubber(), ceilings.MB), bytearray()

        def follow(chunk: bytes) -> None:
            log.feed(chunk)
            *lines, unfinished[:] = (unfinished[-1000:] + chunk).split(b"\n")
            for line in (line.decode(errors="replace") for line in lines):
                if self.dockerfile is None or _STEP.match(line):
                    progress(f"  {shortened(line)}")

        with closing(Workspace()) as workspace, workspace.launcher() as launcher:
            argv = [str(engine), "pull", "--", _with_registry(self.tag)]
            if self.dockerfile:
                argv = [*build_command(engine), f"--tag={self.tag}", f"--file={self.dockerfile}"]
                argv.append(str(self.context or workspace.scratch))
            ended = launcher.run(Job(argv=argv, env=os.environ, seconds=seconds, grace=5), follow)
        if ended.exit_code != 0 or ended.timed_out:
            what = f"{self.tag} could not be pulled"
            if self.dockerfile:
                what = f"{shown(self.dockerfile)} could not be built"
            if ended.timed_out:
                what += f" in {seconds_in_words(seconds)}; raise build_seconds"
            raise InputError(
                f"{what}. Its log ends:\n\n{log.last_lines()}", code="image-not-fetched"
            )


def _with_registry(name: str) -> str:
    """Docker takes a short name to be its own hub's, and Podman has to be told."""
    first, slash, _ = name.partition("/")
    return name if slash and re.search(r"[.:]|^localhost$", first) else f"docker.io/{name}"


def fetch_images(images: Mapping[str, Image], progress: Callable[[str], None]) -> None:
    """Fetch each environment's image. One that fails does not keep the others from being fetched.

    A registry would count a question about an image's size as a pull, so the need for space is
    estimated from the images so far.
    """
    sizes, failures = list[int](), dict[str, str]()
    for number, (name, image) in enumerate(images.items(), 1):
        engine, left = image.engine, len(images) - number
        if sizes and (free := free_bytes(engine)) is not None and free < max(sizes):
            raise InputError(
                f"{engine.name} has only {megabytes(free)} of disk left, and {left + 1:,} more of "
                f"the images need about {megabytes(fmean(sizes) * (left + 1))}; free some, or "
                "choose fewer cases",
                code="no-disk-for-images",
            )
        verb = "Building" if image.dockerfile else "Pulling"
        progress(f"{verb} the image of {name} ({number} of {len(images)})")
        try:
            image.fetch(progress)
        except InputError as error:
            failures[name] = str(error)
            continue
        if (fetched := image.found_again()).sandbox.image:
            sizes.append(fetched.facts.size)
            progress(f"  It takes {megabytes(sizes[-1])}.{_forecast(engine, sizes, left)}")
    if len(images) > 1 and failures:
        raise InputError(
            f"no image could be had for {', '.join(failures)}; mend that, or leave out the cases "
            f"that need one. The first fault: {next(iter(failures.values()))}",
            code="image-not-fetched",
        )
    if failures:
        raise InputError(*failures.values(), code="image-not-fetched")


def _forecast(engine: Path, sizes: Sequence[int], left: int) -> str:
    if not left:
        return ""
    free = "" if (space := free_bytes(engine)) is None else f", of {megabytes(space)} free"
    return f" At this rate the rest will take {megabytes(fmean(sizes) * left)}{free}."


def image_for(
    file: PlanFile, name: str, runtimes: Sequence[Runtime], corpus: Path, layout: Layout
) -> Image:
    stated, runtime = file.plan.environments[name], runtimes[0]
    if stated.image:
        found = find_sandbox(evolve(runtime, image=stated.image))
        return Image(found, is_own=True, seconds=stated.build_seconds)
    if stated.dockerfile is None:
        needs_image = bool(stated.setup) or not stated.mounts_room
        in_container = needs_image and sandbox_named(runtime.isolation).has_image
        return Image(find_sandbox(runtime if in_container else Conditions(adapter=runtime.adapter)))
    path = resolve(file.base, stated.dockerfile)
    data = read_limited(path, ceilings.PLAN_BYTES)
    # `COPY . .` must not put the answers into the image.
    is_shared = any(held.is_relative_to(path.parent) for held in (corpus, file.path))
    context = None if is_shared else path.parent
    parts = Hasher(layout.own_folders).digests(context) if context else {}
    tag = f"localhost/pinned-harness:{sha256_json([sha256(data), parts])[:32]}"
    lines = [line for line in as_text(data, shown(path)).splitlines() if line.strip()]
    found = find_sandbox(evolve(runtime, image=tag))
    return Image(found, path, lines, context, is_own=True, seconds=stated.build_seconds)
