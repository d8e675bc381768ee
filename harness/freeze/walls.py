"""Finding and pinning what isolates an arm: bubblewrap, or a container engine and its image."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from harness.freeze.pinboard import Pinboard
from harness.records.lock import Pin
from harness.records.plan import Conditions
from harness.sandbox.isolation import Walls, image_id


def pin_walls(
    runtime: Conditions, name: str, place: str, board: Pinboard, hidden: Sequence[Path]
) -> Walls:
    if runtime.isolation == "process":
        return Walls(runtime=runtime)
    choices = ["bwrap"] if runtime.isolation == "bubblewrap" else ["podman", "docker"]
    installed = [Path(p) for c in choices if runtime.engine in (None, c) and (p := shutil.which(c))]
    if not installed or sys.platform != "linux":
        board.add(Pin(role="isolation", name=f"of {name}", sha256=None))
        board.complaints.append(
            f"{place}.isolation: {runtime.isolation} needs Linux and "
            f"{runtime.engine or ' or '.join(choices)} on PATH; install it"
        )
        return Walls(runtime=runtime)
    program, image = installed[0], None
    if runtime.isolation == "container":
        images = ((engine, image_id(engine, runtime.image or "")) for engine in installed)
        program, image = next((pair for pair in images if pair[1]), (program, None))
        board.add(Pin(role="image", name=f"of {name}", sha256=image, version=runtime.image))
        if image is None:
            board.complaints.append(
                f"{place}.image: {program.name} is not running or has no image {runtime.image!r}; "
                "pull or build it first"
            )
    board.path("isolation", f"of {name}", program, place)
    return Walls(runtime=runtime, program=program, image=image, hidden=tuple(hidden))
