"""The plan's `[pins]`: other files, the git commit and the installed Python packages."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.base import ceilings
from harness.base.digests import sha256_json
from harness.base.scrub import Scrubber
from harness.integrity.layout import Layout
from harness.pins.collecting import PinSet
from harness.plans.plan_file import PlanFile
from harness.records.lock import Pin
from harness.rooms.git import Checkout, GitError, State
from harness.sandbox import programs
from harness.sandbox.capture import captured
from harness.store.ledger import own_files

# The first of two copies on the path is the one that gets imported, so it is written last.
_LIST_PACKAGES = """
import importlib.metadata as m, json, platform
found = {d.metadata["Name"]: d.version for d in list(m.distributions())[::-1] if d.metadata["Name"]}
print(json.dumps([platform.python_version(), dict(sorted(found.items()))]))
"""


def pin_stated(
    file: PlanFile,
    layout: Layout,
    pin_set: PinSet,
    scrubber: Scrubber,
    keep: Callable[[bytes], str],
) -> None:
    pins = file.plan.pins
    for name, given in pins.files.items():
        path = Path(os.path.abspath(file.base / os.path.expanduser(given)))
        pin_set.path("file", scrubber.text(name), path, f"{file.name}: pins.files.{name}")
    if pins.packages:
        _pin_packages(file, pins.packages, pin_set)
    if not pins.commit:
        return
    try:
        if pins.commit == "recorded":
            _record(Checkout(layout.workdir, own_files(layout)), pin_set, scrubber, keep)
        else:
            checkout = Checkout(layout.workdir, layout.own_folders)
            pin_set.watch(lambda: _clean(checkout, file, pin_set), checkout.files())
    except GitError as error:
        pin_set.replace(Pin(role="commit", name="", sha256=None))
        if pins.commit is True:
            pin_set.note(f"{file.name}: pins.commit", f"{error}; commit the project first")


def _clean(checkout: Checkout, file: PlanFile, pin_set: PinSet) -> Pin:
    try:
        commit, dirty = checkout.last_commit(), checkout.dirty()
    except GitError as error:
        pin_set.note(f"{file.name}: pins.commit", f"{error}; commit the project first")
        return Pin(role="commit", name="", sha256=None)
    if dirty:
        pin_set.note(
            f"{file.name}: pins.commit",
            f"the checkout is not clean ({', '.join(dirty[:5])}); "
            'commit it, or use commit = "recorded"',
        )
    parts = dict.fromkeys(dirty, "not committed")
    return Pin(
        role="commit", name="", sha256=sha256_json([commit, dirty]), version=commit, parts=parts
    )


def _record(
    checkout: Checkout, pin_set: PinSet, scrubber: Scrubber, keep: Callable[[bytes], str]
) -> None:
    """Pin the commit, and the patch from it to the working tree, which the run stores."""
    head = checkout.head()
    with tempfile.TemporaryDirectory() as scratch:
        checkout.borrow(Path(scratch))
        diff, changes = checkout.diff(State(head, {}), checkout.state())
    patch = captured(diff, scrubber, ceilings.KEPT_BYTES)
    parts = {scrubber.text(name): str(change) for name, change in changes.items()}
    pin_set.add(Pin(role="commit", name="", sha256=sha256_json([head, []]), version=head))
    pin_set.add(Pin(role="patch", name="", sha256=keep(patch.data()), parts=parts))


def _pin_packages(file: PlanFile, python: str, pin_set: PinSet) -> None:
    pin = Pin(role="packages", name="", sha256=None)
    program = programs.find(python, file.base)
    where = f"{file.name}: pins.packages"
    if program is None:
        pin_set.note(where, f"{python!r} is not on PATH; give its path")
    elif pin_set.as_expected(pin_set.path("interpreter", "of the packages", program, where)):
        try:
            asked = [str(program), "-c", _LIST_PACKAGES]
            said = subprocess.run(
                asked, cwd="/", capture_output=True, timeout=60, check=True
            ).stdout
            version, parts = json.loads(said)
            digest, version = sha256_json(parts), f"Python {version}"
            pin = Pin(role="packages", name="", sha256=digest, version=version, parts=parts)
        except (OSError, ValueError, subprocess.SubprocessError):
            pass  # too old a Python to ask, so the pin says that the packages are unknown
    pin_set.add(pin)
