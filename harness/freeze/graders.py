"""Pinning what isolates an arm, and what its graders run."""

import os
import posixpath
from collections.abc import Container
from pathlib import Path

from attrs import evolve

from harness.freeze.inputs import CaseError, Inputs
from harness.freeze.pins import PinSet
from harness.judge.run_files import RunFiles
from harness.records.corpus import Case, Grader
from harness.records.lock import Lock, Pin
from harness.rooms import swebench
from harness.rooms.grader_programs import GraderPrograms
from harness.rooms.grading import Graders
from harness.sandbox.isolation import Isolation

_MADE_BY_AGENTS = (".venv", "venv", "node_modules", "build", "target")


def pin_isolation(isolation: Isolation, name: str, place: str, pin_set: PinSet) -> None:
    runtime = isolation.runtime
    if runtime.isolation == "process":
        return
    if runtime.isolation == "container" and isolation.program and runtime.image:
        pin_set.add(
            Pin(role="image", name=f"of {name}", sha256=isolation.image, version=runtime.image)
        )
    pin_set.path("isolation", f"of {name}", isolation.program, place)
    if problem := isolation.problem:
        pin_set.note(f"{place}.{'image' if isolation.program else 'isolation'}", f"{problem}")


def pin_graders(graders: GraderPrograms, pin_set: PinSet) -> None:
    """A pin has the program's name alone, since a lock holds no path of this machine."""
    for name, program in graders.programs.items():
        pin = pin_set.path("grader", Path(name).name, program.path if program else None, None)
        if program and program.shebang:
            pin_set.path("grader", f"{pin.name}'s interpreter", program.interpreter, None)
    for path in graders.arguments.values():
        pin_set.path("grader", f"argument {path.name}", path, None)
    for packages in graders.packages:
        name = f"packages of {packages.parent.name}"
        pin_set.path("grader", name, packages, None, with_parts=False)


def pin_swebench(roles: Container[str], pin_set: PinSet) -> None:
    """The official package, if a case is graded by its parsers."""
    if "swebench" not in roles:
        return
    if (folder := swebench.package()) is None:
        pin_set.note(None, swebench.LACKING)
        return
    pin = pin_set.path("grader package", "swebench", folder, None, with_parts=False)
    pin_set.replace(evolve(pin, version=swebench.installed()))


def refuse_missing_graders(lock: Lock, inputs: Inputs, graders: Graders) -> None:
    run_files, found = RunFiles(lock, inputs.cases, inputs.chunks), graders.found
    for case in inputs.chosen:
        if (
            case.grader
            and not lock.live_of(case.id)
            and not _is_set_up(case, case.grader, lock, graders)
            and (problem := _missing(case, case.grader, run_files, lock, found))
        ):
            raise CaseError(inputs.where(case), "expected.grader.command", *problem)


def _is_set_up(case: Case, grader: Grader, lock: Lock, graders: Graders) -> bool:
    """Whether the case's environment brings its grader's program."""
    return graders.environments.brings(lock.start_of(case.id).environment, grader.command[0])


def _missing(
    case: Case, grader: Grader, run_files: RunFiles, lock: Lock, found: GraderPrograms
) -> tuple[str, str] | None:
    """The problem, and its mend."""
    name, *words = grader.command
    for word in words:
        if word.startswith("../") and word not in found.arguments:
            return f"there is no file {word} from the plan's folder", "check the path"
    if "/" in name and not name.startswith(("/", "../", "~")):
        path = posixpath.normpath(name)
        trees = (
            *map(run_files.tree_of, (grader.files, grader.solution)),
            *(run_files.first_room(case.id, arm) for arm in lock.arms),
        )
        top = path.partition("/")[0]
        is_to_be_made = top in _MADE_BY_AGENTS or top in case.question
        if is_to_be_made or any(tree.has(path) or top in tree.links for tree in trees):
            return None
        if name not in found.programs:
            return (
                f"{name} is no file of the case, and none in the plan's folder",
                "if the agent is to make it, name it in the question or "
                f'use ["sh", "-c", "{name}"]',
            )
    if name not in found.programs:
        return None  # it is the image's
    if (program := found.programs[name]) is None:
        return f"the program {name!r} cannot be found", "install it, or give its path"
    if program.shebang and not (program.interpreter and program.interpreter.is_file()):
        return f"{name} needs {program.shebang[0]!r}, which cannot be found", "install it"
    if not (program.shebang or os.access(program.path, os.X_OK)):
        return f"{name} is not executable", "run `chmod +x` on it"
    return None
