"""Pinning each case's environment, and building those that this machine lacks."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from attrs import Factory, evolve, frozen

from harness.base.digests import sha256, sha256_json
from harness.base.errors import InputError
from harness.base.globs import Globs
from harness.base.scrub import SECRET_NAME
from harness.base.words import suggestion
from harness.integrity.layout import Layout
from harness.pins.cases import Inputs
from harness.pins.collecting import PinSet
from harness.pins.images import Image, fetch_images, image_for
from harness.plans.features import FEATURES
from harness.plans.plan_file import PlanFile
from harness.records.codec import encode
from harness.records.corpus import Case
from harness.records.lock import Environment, Start
from harness.records.statements import Pin
from harness.rooms.environments import Built, SetUpChangedError
from harness.rooms.making import Recipe
from harness.rules.trees import only
from harness.sandbox.set_up import build, one_builder

_DEFAULT = "default"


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
        self._unmatched = {
            (n, glob) for n, e in file.plan.environments.items() for glob in e.inputs or ()
        }

    def pin(self) -> None:
        """Fills in the inputs' `starts` and `environments`."""
        inputs, wanted = self._inputs, dict[str, tuple[Environment, Case]]()
        self._find_images(filter(None, dict.fromkeys(map(self._name_for, inputs.chosen))))
        for case in inputs.chosen:
            key = None
            if name := self._name_for(case):
                key, terms = self._described(name, case)
                wanted.setdefault(key, (terms, case))
            start = Start(
                repository=inputs.trees.get(case.id), environment=key, seconds=case.seconds
            )
            if start != Start():
                inputs.starts[case.id] = start
        for name, glob in sorted(self._unmatched):
            if any(terms.name == name and terms.setup for terms, _ in wanted.values()):
                raise self._file.error(
                    f"environments.{name}.inputs",
                    f"no case has {glob!r}; check it",
                    code="unmatched-input",
                )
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
        """The key is the digest of all that the set-up depends on."""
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
            depends_on = evolve(
                only(self._recipe(case).start, Globs(stated.inputs).match), times={}
            )
            self._unmatched -= {
                (name, glob)
                for glob in stated.inputs
                if any(map(Globs([glob]).match, depends_on.paths))
            }
        return sha256(encode([terms, depends_on]))[:32], terms

    def _find_images(self, names: Iterable[str]) -> None:
        file, corpus, builder = self._file, self._inputs.path, self._builder
        images = {n: image_for(file, n, self._runtimes, corpus, self._layout) for n in names}
        missing = {name: image for name, image in images.items() if image.is_missing}
        if builder and missing:
            self._agree(missing)
            distinct = {image.tag: name for name, image in reversed(missing.items())}
            fetch_images(
                {n: missing[n] for n in missing if n in distinct.values()}, builder.progress
            )
            builder.built.extend(distinct)
            images |= {name: image.found_again() for name, image in missing.items()}
        for name, image in images.items():
            if problem := image.problem:
                fix = f"its image is not on this machine; run `harness build {file.name}`"
                raise file.error(
                    f"environments.{name}",
                    fix if image.is_missing else problem,
                    code="image-missing",
                )
            if image.is_own:
                label = f"of the environment {name}"
                self._pin_set.add(Pin(role="image", name=label, sha256=image.sandbox.image))
        self._images = images
        if builder:
            builder.images.extend(image for image in images.values() if image.sandbox.image)

    def _recipe(self, case: Case) -> Recipe:
        starts, repository = self._inputs.trees_of, self._inputs.trees.get(case.id)
        start = starts.room(repository, starts.tree_of(case.files))
        return Recipe(start=start, is_repository=repository is not None)

    def _pinned(self, key: str, terms: Environment, case: Case, which: str) -> Environment:
        if self._layout.environments is None:
            raise self._file.error(
                "environments", "a set-up needs a cache folder; set HOME", code="no-cache-folder"
            )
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
        if self._builder is None:
            return _verified(folder)
        with one_builder(folder):
            with suppress(SetUpChangedError):
                return _verified(folder)
            image = self._images[terms.name]
            self._agree({terms.name: image})
            self._builder.progress(f"Building the environment {which}")
            environ = dict(self._without_keys())
            recipe, progress = self._recipe(case), self._builder.progress
            build(
                terms,
                recipe,
                image.sandbox,
                folder,
                self._inputs.trees_of.chunks,
                environ,
                progress,
            )
            self._builder.built.append(folder.name)
            return _verified(folder)

    def _without_keys(self) -> Iterator[tuple[str, str]]:
        """A set-up needs the user's proxies and mirrors, and none of their keys."""
        plan = self._file.plan
        providers = (
            *map(self._file.provider_of, plan.arms),
            plan.provider,
            plan.judge and plan.judge.provider,
        )
        named = {provider.key_env for provider in providers if provider}
        named |= {name for runtime in self._runtimes for name in runtime.secrets}
        for name, value in os.environ.items():
            if name not in named and name != "VIRTUAL_ENV" and not SECRET_NAME.fullmatch(name):
                yield name, value

    def _agree(self, images: Mapping[str, Image]) -> None:
        """Ask for consent in one question, and once for each project and set of commands."""
        assert self._builder is not None
        state, root = self._layout.state, str(self._layout.root)
        screens = [list(self._screen(name, image)) for name, image in images.items()]
        if state is None:
            self._builder.agree(list(chain(*screens)))
            return
        marks = [state / "agreed" / sha256_json([root, screen]) for screen in screens]
        if new := [
            screen for screen, mark in zip(screens, marks, strict=True) if not mark.exists()
        ]:
            self._builder.agree(list(chain(*new)))
        for mark in marks:
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()

    def _screen(self, name: str, image: Image) -> Iterator[tuple[str, str]]:
        stated = self._file.plan.environments[name]
        if stated.setup or stated.dockerfile:
            where = "in its container" if image.sandbox.program else "as you, with no isolation"
            yield "Environment", f"{name}: this runs {where}, and with the network"
        if stated.image:
            yield "Image", f"{stated.image}, which is pulled if it is missing"
        yield from (("Dockerfile", line) for line in image.lines)
        if stated.setup:
            yield from (("Variable", f"{key}={value}") for key, value in stated.env.items())
        yield from (("Set-up", line) for command in stated.setup for line in command.splitlines())


def _verified(folder: Path) -> Built:
    built = Built(folder)
    built.verify()
    return built
