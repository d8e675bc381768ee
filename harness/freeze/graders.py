"""Pinning what isolates an arm, and what its graders run."""

from pathlib import Path

from harness.freeze.pins import PinSet
from harness.records.lock import Pin
from harness.rooms.grading import Graders
from harness.sandbox.isolation import Isolation


def pin_isolation(isolation: Isolation, name: str, place: str, pin_set: PinSet) -> None:
    runtime = isolation.runtime
    if runtime.isolation == "process":
        return
    if runtime.isolation == "container" and isolation.program:
        pin_set.add(
            Pin(role="image", name=f"of {name}", sha256=isolation.image, version=runtime.image)
        )
    pin_set.path("isolation", f"of {name}", isolation.program, place)
    if problem := isolation.problem:
        pin_set.note(f"{place}.{'image' if isolation.program else 'isolation'}", f"{problem}")


def pin_graders(graders: Graders, pin_set: PinSet) -> None:
    """A pin has the program's name alone, since a lock holds no path of this machine."""
    for name, program in graders.programs.items():
        pin = pin_set.path("grader", Path(name).name, program.path if program else None, None)
        if program and program.shebang:
            pin_set.path("grader", f"{pin.name}'s interpreter", program.interpreter, None)
    for path in graders.arguments.values():
        pin_set.path("grader", f"argument {path.name}", path, None)
