"""Finding the programs and the files of this machine that graders' commands name."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from harness.base.paths import resolve
from harness.grading.neighbours import is_a_script, neighbours
from harness.processes import programs
from harness.records.corpus import Case
from harness.records.lock import Start
from harness.records.plan import Conditions
from harness.rooms.environments import Environments
from harness.sandbox.base import Sandbox
from harness.sandbox.kinds import sandbox_named


def grader_commands(
    cases: Iterable[Case], starts: Mapping[str, Start], environments: Environments
) -> list[tuple[str, ...]]:
    """Each distinct command. A program that the case's environment brings is left blank."""
    found = set()
    for case in cases:
        if case.grader:
            name, *words = case.grader.command
            key = starts.get(case.id, Start()).environment
            found.add(("" if environments.brings(key, name) else name, *words))
    return sorted(found)


class GraderPrograms:
    """`programs` has each that lies on this machine, or None if it is missing.

    `arguments` has each file of this machine that a command names. A relative path is taken from
    `base`, the plan's folder, and is otherwise the room's. In a container, a path is the image's.
    """

    def __init__(
        self, runtime: Conditions, commands: Collection[Sequence[str]], base: Path
    ) -> None:
        self.programs: dict[str, programs.Program | None] = {}
        in_image, search = sandbox_named(runtime.isolation).has_image, programs.search_path(runtime)
        outside = ("../",) if in_image else ("../", "/", "~/")
        words = sorted({word for command in commands for word in command[1:]})
        paths = {word: resolve(base, word) for word in words if word.startswith(outside)}
        self.arguments = {word: path for word, path in paths.items() if programs.is_input(path)}
        for name in sorted({command[0] for command in commands} - {""}):
            is_relative = "/" in name and not name.startswith("/")
            if in_image and not is_relative:
                continue
            path = programs.find(name, base, programs.SYSTEM_PATH)
            if path and os.path.isfile(path):
                self.programs[name] = (
                    programs.Program(path) if in_image else programs.Program.at(path, base, search)
                )
            elif not is_relative or name.startswith(("../", "~")):
                self.programs[name] = None

    @property
    def files(self) -> set[Path]:
        launched = (path for program in self.programs.values() if program for path in program.files)
        return {*launched, *self.arguments.values()}

    @property
    def packages(self) -> list[Path]:
        return programs.packages_of(self.files)

    def scripts_in(self, project: Path) -> set[Path]:
        """They may well hold what they expect, so no agent is to see them."""
        return {path for path in self.files if project in path.parents and is_a_script(path)}

    def resolved(
        self, command: Sequence[str], sandbox: Sandbox, *, in_room: bool
    ) -> tuple[list[str], list[str]]:
        """The words to launch, and what a sandbox must show for them."""
        name, *words = command
        program = None if in_room else self.programs.get(name)
        argv = list(program.argv) if program else [name]
        needed = program.readable if program else set()
        for word in words:
            if path := self.arguments.get(word):
                needed |= {path, *programs.needs(path)}
            argv.append(str(path or word))
        # A sandbox that the plan names, and says no more of, shows only what the command names.
        if sandbox.runtime.reach and not sandbox.has_image:
            named = [self.arguments[word] for word in words if word in self.arguments]
            named += [program.path] if program and "/" in name else []
            others = set(sandbox.hidden) - {path.resolve() for path in self.files}
            for script in filter(is_a_script, named):
                needed.update(neighbours(script, others))
        return argv, [str(path) for path in needed if path.exists()]
