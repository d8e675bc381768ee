"""Finding and pinning what isolates an arm: bubblewrap, or a container engine and its image."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from harness.freeze.pins import PinSet
from harness.records.lock import Pin
from harness.records.plan import Conditions
from harness.sandbox.isolation import Isolation, image_id


def pin_isolation(
    runtime: Conditions, name: str, place: str, pin_set: PinSet, hidden: Sequence[Path]
) -> Isolation:
    if runtime.isolation == "process":
        return Isolation(runtime=runtime)
    choices = ["bwrap"] if runtime.isolation == "bubblewrap" else ["podman", "docker"]
    installed = [Path(p) for c in choices if runtime.engine in (None, c) and (p := shutil.which(c))]
    if not installed or sys.platform != "linux":
        pin_set.add(Pin(role="isolation", name=f"of {name}", sha256=None))
        pin_set.problems.append(
            f"{place}.isolation: {runtime.isolation} needs Linux and "
            f"{runtime.engine or ' or '.join(choices)} on PATH; install it"
        )
        return Isolation(runtime=runtime)
    program, image = installed[0], None
    if runtime.isolation == "container":
        images = ((engine, image_id(engine, runtime.image or "")) for engine in installed)
        program, image = next((pair for pair in images if pair[1]), (program, None))
        pin_set.add(Pin(role="image", name=f"of {name}", sha256=image, version=runtime.image))
        if image is None:
            pin_set.problems.append(
                f"{place}.image: {program.name} is not running or has no image {runtime.image!r}; "
                "pull or build it first"
            )
    pin_set.path("isolation", f"of {name}", program, place)
    return Isolation(runtime=runtime, program=program, image=image, hidden=tuple(hidden))
