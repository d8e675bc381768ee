"""Pinning each case's environment, and building the images and set-ups that this machine lacks."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from statistics import fmean

from attrs import Factory, evolve, frozen

from harness.base import ceilings
from harness.base.digests import sha256, sha256_json
from harness.base.errors import InputError
from harness.base.globs import Globs
from harness.base.paths import as_text, read_limited, resolve, shown
from harness.base.scrub import SECRET_NAME, Scrubber
from harness.base.words import megabytes, seconds_in_words, shortened, suggestion
from harness.integrity.layout import Layout
from harness.pins.cases import Inputs
from harness.pins.collecting import PinSet
from harness.pins.hashing import Hasher
from harness.plans.features import FEATURES
from harness.plans.plan_file import PlanFile
from harness.processes.capture import Capture
from harness.processes.jobs import Job
from harness.records.codec import encode
from harness.records.corpus import Case
from harness.records.lock import Environment, Start
from harness.records.plan import Conditions
from harness.records.statements import Pin
from harness.rooms.environments import Built, SetUpChangedError
from harness.rooms.making import Recipe
from harness.rooms.workspace import Workspace
from harness.rules.trees import only
from harness.sandbox.base import Sandbox
from harness.sandbox.engines import ImageFacts, build_command, free_bytes, image_facts
from harness.sandbox.kinds import find_sandbox, sandbox_named
from harness.sandbox.set_up import build, one_builder

_DEFAULT = "default"
# How each engine announces a step of a build.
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
            *whole_lines, rest = (unfinished + chunk).split(b"\n")
            unfinished[:] = rest[-1000:]
            for raw in whole_lines:
                line = raw.decode(errors="replace")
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
            message = f"{what}. Its log ends:\n\n{log.last_lines()}"
            raise InputError(message, code="image-not-fetched")


@frozen(kw_only=True)
class Builder:
    """`agree` is shown what would run, as labelled lines, and raises to refuse."""

    agree: Callable[[Sequence[tuple[str, str]]], object]
    progress: Callable[[str], None] = lambda _: None
    # The keys of the environments that it has built.
    built: list[str] = Factory(list)
    # The plan's images, whether or not they had to be fetched.
    images: list[Image] = Factory(list)


class EnvironmentPinner:
    """With no `builder`, an environment that is missing is a problem that preflight reports."""

    def __init__(
        self,
        layout: Layout,
        file: PlanFile,
        arms: Sequence[str],
        inputs: Inputs,
        pin_set: PinSet,
        builder: Builder | None,
    ) -> None:
        self._layout, self._file, self._inputs = layout, file, inputs
        self._pin_set, self._builder = pin_set, builder
        self._runtimes = [file.runtime_of(arm) for arm in arms]
        self._images: dict[str, Image] = {}
        # Each environment's name, with each of its `inputs` that has matched a file of some case.
        self._matched: set[tuple[str, str]] = set()

    def pin(self) -> None:
        """Fills in the inputs' `starts` and `environments`."""
        inputs = self._inputs
        # By key: each distinct environment, and the first case that needs it.
        wanted: dict[str, tuple[Environment, Case]] = {}
        names = {case.id: self._name_for(case) for case in inputs.chosen}
        self._find_images(dict.fromkeys(name for name in names.values() if name))
        for case in inputs.chosen:
            key = None
            if name := names[case.id]:
                key, terms = self._described(name, case)
                wanted.setdefault(key, (terms, case))
            repository = inputs.trees.get(case.id)
            start = Start(repository=repository, environment=key, seconds=case.seconds)
            if start != Start():
                inputs.starts[case.id] = start
        for name in sorted({terms.name for terms, _ in wanted.values() if terms.setup}):
            for glob in sorted(self._file.plan.environments[name].inputs or ()):
                if (name, glob) not in self._matched:
                    message = f"no case has {glob!r}; check it"
                    place = f"environments.{name}.inputs"
                    raise self._file.error(place, message, "unmatched-input")
        for number, (key, (terms, case)) in enumerate(wanted.items(), 1):
            which = f"{terms.name} for {case.id}"
            if len(wanted) > 1:
                which += f" ({number} of {len(wanted)})"
            if terms.setup:
                terms = self._pinned(key, terms, case, which)
            inputs.environments[key] = terms

    def _name_for(self, case: Case) -> str | None:
        known = self._file.plan.environments
        if case.environment is None:
            return _DEFAULT if _DEFAULT in known else None
        if case.environment not in known:
            raise InputError(
                f"{self._inputs.where(case)}: the plan has no environment {case.environment!r}; "
                + suggestion(case.environment, known),
                code="unknown-environment",
            )
        return case.environment

    def _described(self, name: str, case: Case) -> tuple[str, Environment]:
        """The case's environment and its key, which is a digest of all that set-up depends on."""
        stated = self._file.plan.environments[name]
        image = self._images[name]
        terms = Environment(
            name=name,
            setup=stated.setup,
            env=stated.env,
            workdir=stated.workdir,
            image=image.sandbox.image,
        )
        for feature in FEATURES:
            terms = feature.environment(terms, self._file.plan, lambda: image.facts.workdir)
        depends_on: object = None
        if stated.setup and stated.inputs is None:
            own = self._inputs.trees_of.tree_of(case.files)
            depends_on = case.repo and case.repo.commit, evolve(own, times={})
        elif stated.setup and stated.inputs:
            used = only(self._recipe(case).start, Globs(stated.inputs).match)
            depends_on = evolve(used, times={})
            for glob in stated.inputs:
                if any(map(Globs([glob]).match, used.paths)):
                    self._matched.add((name, glob))
        return sha256(encode([terms, depends_on]))[:32], terms

    def _find_images(self, names: Iterable[str]) -> None:
        file, builder = self._file, self._builder
        images = self._images = {name: self._image(name) for name in names}
        missing = {name: image for name, image in images.items() if image.is_missing}
        if builder and missing:
            self._agree(builder, missing)
            # Several environments may share an image, which is fetched once.
            names_by_tag: dict[str, str] = {}
            for name, image in missing.items():
                names_by_tag.setdefault(image.tag, name)
            _fetch_images({name: missing[name] for name in names_by_tag.values()}, builder.progress)
            builder.built.extend(names_by_tag)
            images |= {name: image.found_again() for name, image in missing.items()}
        for name, image in images.items():
            for problem in image.sandbox.problems():
                fix = f"its image is not on this machine; run `harness build {file.name}`"
                message = fix if image.is_missing else problem.message
                raise file.error(f"environments.{name}", message, "image-missing")
            if image.is_own:
                label = f"of the environment {name}"
                self._pin_set.add(Pin(role="image", name=label, sha256=image.sandbox.image))
        if builder:
            builder.images.extend(image for image in images.values() if image.sandbox.image)

    def _image(self, name: str) -> Image:
        file, runtime = self._file, self._runtimes[0]
        stated = file.plan.environments[name]
        if stated.image:
            found = find_sandbox(evolve(runtime, image=stated.image))
            return Image(found, is_own=True, seconds=stated.build_seconds)
        if stated.dockerfile is None:
            needs_image = bool(stated.setup) or not stated.mounts_room
            if needs_image and sandbox_named(runtime.isolation).has_image:
                return Image(find_sandbox(runtime))
            return Image(find_sandbox(Conditions(adapter=runtime.adapter)))
        path = resolve(file.base, stated.dockerfile)
        data = read_limited(path, ceilings.PLAN_BYTES)
        # `COPY . .` must not put the answers into the image.
        is_shared = any(held.is_relative_to(path.parent) for held in (self._inputs.path, file.path))
        context = None if is_shared else path.parent
        parts = Hasher(self._layout.own_folders).digests(context) if context else {}
        tag = f"localhost/pinned-harness:{sha256_json([sha256(data), parts])[:32]}"
        lines = [line for line in as_text(data, shown(path)).splitlines() if line.strip()]
        found = find_sandbox(evolve(runtime, image=tag))
        return Image(found, path, lines, context, is_own=True, seconds=stated.build_seconds)

    def _recipe(self, case: Case) -> Recipe:
        starts, repository = self._inputs.trees_of, self._inputs.trees.get(case.id)
        start = starts.room(repository, starts.tree_of(case.files))
        return Recipe(start=start, is_repository=repository is not None)

    def _pinned(self, key: str, terms: Environment, case: Case, which: str) -> Environment:
        if self._layout.environments is None:
            message = "a set-up needs a cache folder; set HOME"
            raise self._file.error("environments", message, "no-cache-folder")
        folder = self._layout.environments / key
        pin = Pin(role="environment", name=f"{terms.name} {key[:12]}", sha256=None)
        try:
            built = self._built(folder, terms, case, which)
        except SetUpChangedError as error:
            self._pin_set.add(pin)
            raise InputError(
                f"the environment {terms.name} cannot be used: {error}; "
                f"run `harness freeze {self._file.name}`",
                code="environment-changed",
            ) from error
        self._pin_set.add(evolve(pin, sha256=built.sha256))
        if not terms.image:
            for path in built.programs_outside:
                self._pin_set.path("interpreter", f"{path.name} of an environment", path, None)
        return evolve(terms, sha256=built.sha256)

    def _built(self, folder: Path, terms: Environment, case: Case, which: str) -> Built:
        builder, image = self._builder, self._images[terms.name]
        if builder is None:
            return _verified(folder)
        with one_builder(folder):
            with suppress(SetUpChangedError):
                return _verified(folder)
            self._agree(builder, {terms.name: image})
            builder.progress(f"Building the environment {which}")
            recipe, chunks = self._recipe(case), self._inputs.trees_of.chunks
            environ = dict(self._without_keys())
            build(terms, recipe, image.sandbox, folder, chunks, environ, builder.progress)
            builder.built.append(folder.name)
            return _verified(folder)

    def _without_keys(self) -> Iterator[tuple[str, str]]:
        """A set-up needs the user's proxies and mirrors, and none of their keys."""
        plan = self._file.plan
        providers = [plan.provider, *map(self._file.provider_of, plan.arms)]
        if plan.judge:
            providers.append(plan.judge.provider)
        named = {provider.key_env for provider in providers if provider}
        named |= {name for runtime in self._runtimes for name in runtime.secrets}
        for name, value in os.environ.items():
            if name not in named and name != "VIRTUAL_ENV" and not SECRET_NAME.fullmatch(name):
                yield name, value

    def _agree(self, builder: Builder, images: Mapping[str, Image]) -> None:
        """Asks for consent in one question, and once for each project and set of commands."""
        state, root = self._layout.state, str(self._layout.root)
        lines, marks = [], []
        for name, image in images.items():
            screen = list(self._screen(name, image))
            mark = state / "agreed" / sha256_json([root, screen]) if state else None
            if mark is None or not mark.exists():
                lines += screen
                marks.append(mark)
        if lines:
            builder.agree(lines)
        for mark in filter(None, marks):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()

    def _screen(self, name: str, image: Image) -> Iterator[tuple[str, str]]:
        stated = self._file.plan.environments[name]
        if stated.setup or stated.dockerfile:
            where = "in its container" if image.sandbox.program else "as you, with no isolation"
            yield "Environment", f"{name}: this runs {where}, and with the network"
        if stated.image:
            yield "Image", f"{stated.image}, which is pulled if it is missing"
        for line in image.lines:
            yield "Dockerfile", line
        if stated.setup:
            for key, value in stated.env.items():
                yield "Variable", f"{key}={value}"
        for command in stated.setup:
            for line in command.splitlines():
                yield "Set-up", line


def _verified(folder: Path) -> Built:
    built = Built(folder)
    built.verify()
    return built


def _with_registry(name: str) -> str:
    """Docker takes a short name to be its own hub's, and Podman has to be told."""
    first, slash, _ = name.partition("/")
    return name if slash and re.search(r"[.:]|^localhost$", first) else f"docker.io/{name}"


def _fetch_images(images: Mapping[str, Image], progress: Callable[[str], None]) -> None:
    """Fetch each environment's image. One that fails does not keep the others from being fetched.

    A registry would count a question about an image's size as a pull, so the need for space is
    estimated from the images so far.
    """
    sizes: list[int] = []
    failures: dict[str, str] = {}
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
    if failures:
        message = next(iter(failures.values()))
        if len(images) > 1:
            message = (
                f"no image could be had for {', '.join(failures)}; mend that, or leave out the "
                f"cases that need one. The first fault: {message}"
            )
        raise InputError(message, code="image-not-fetched")


def _forecast(engine: Path, sizes: Sequence[int], left: int) -> str:
    if not left:
        return ""
    space = free_bytes(engine)
    free = "" if space is None else f", of {megabytes(space)} free"
    return f" At this rate the rest will take {megabytes(fmean(sizes) * left)}{free}."
