"""The plan's `[pins]`: other files, the git commit and the installed Python packages."""

import json
import subprocess
import tempfile
from pathlib import Path

from attrs import evolve

from harness.base import ceilings
from harness.base.digests import sha256_json
from harness.base.paths import resolve
from harness.base.scrub import Scrubber
from harness.integrity.layout import Layout
from harness.pins.cases import Inputs
from harness.pins.collecting import PinSet
from harness.plans.plan_file import UNLISTED, PlanFile
from harness.processes import programs
from harness.processes.capture import captured
from harness.records.statements import Pin
from harness.rooms.git import Checkout, GitError, State
from harness.store.ledger import own_files

_NO_COMMIT = Pin(role="commit", name="", sha256=None)
# The first of two copies on the path is the one that gets imported, so it is written last.
_LIST_PACKAGES = """
import importlib.metadata as m, json, platform
found = {d.metadata["Name"]: d.version for d in list(m.distributions())[::-1] if d.metadata["Name"]}
print(json.dumps([platform.python_version(), dict(sorted(found.items()))]))
"""


def pin_stated(
    file: PlanFile, layout: Layout, pin_set: PinSet, scrubber: Scrubber, inputs: Inputs
) -> None:
    pins, where = file.plan.pins, f"{file.name}: pins"
    for name, written in pins.files.items():
        path = resolve(file.base, written)
        pin_set.path("file", scrubber.text(name), path, f"{where}.files.{name}")
    _pin_key_commands(file, pin_set)
    if pins.packages:
        pin_set.add(_packages(pins.packages, file.base, pin_set, f"{where}.packages"))
    if pins.commit == "recorded":
        try:
            _record(Checkout(layout.workdir, own_files(layout)), pin_set, scrubber, inputs)
        except GitError:
            pin_set.replace(_NO_COMMIT)
    elif pins.commit:
        _watch_commit(layout, pin_set, f"{where}.commit")


def _pin_key_commands(file: PlanFile, pin_set: PinSet) -> None:
    """The project's own scripts run as the user, so the approval covers them. None is stored."""
    judge = file.plan.judge
    providers = (*map(file.provider_of, file.plan.arms or [UNLISTED]), judge and judge.provider)
    for command in dict.fromkeys(one.key_command for one in providers if one):
        for word in command:
            if word.startswith(("./", "../")):
                path = resolve(file.base, word)
                pin_set.path("key command", word, path, f"{file.name}: provider.key_command")


def _watch_commit(layout: Layout, pin_set: PinSet, where: str) -> None:
    """Pins the last commit of a checkout that must stay clean."""

    def missing(error: GitError) -> Pin:
        pin_set.note(where, f"{error}; commit the project first", "no-commit")
        return _NO_COMMIT

    def measure() -> Pin:
        try:
            commit, dirty = checkout.last_commit(), checkout.dirty()
        except GitError as error:
            return missing(error)
        if dirty:
            fault = f"the checkout is not clean ({', '.join(dirty[:5])})"
            pin_set.note(where, f'{fault}; commit it, or use commit = "recorded"', "dirty-checkout")
        digest, parts = sha256_json([commit, dirty]), dict.fromkeys(dirty, "not committed")
        return Pin(role="commit", name="", sha256=digest, version=commit, parts=parts)

    try:
        checkout = Checkout(layout.workdir, layout.own_folders)
        pin_set.watch(measure, checkout.files())
    except GitError as error:
        pin_set.replace(missing(error))


def _record(checkout: Checkout, pin_set: PinSet, scrubber: Scrubber, inputs: Inputs) -> None:
    """Pins the commit, and the patch from it to the working tree, which the run stores."""
    head = checkout.head()
    with tempfile.TemporaryDirectory() as scratch:
        checkout.borrow(Path(scratch))
        diff, changes = checkout.diff(State(head, {}), checkout.state())
    patch = captured(diff, scrubber, ceilings.KEPT_BYTES)
    parts = {scrubber.text(name): str(change) for name, change in changes.items()}
    pin_set.add(Pin(role="commit", name="", sha256=sha256_json([head, []]), version=head))
    pin_set.add(Pin(role="patch", name="", sha256=inputs.keep(patch.data()), parts=parts))


def _packages(python: str, base: Path, pin_set: PinSet, where: str) -> Pin:
    unknown = Pin(role="packages", name="", sha256=None)
    program = programs.find(python, base)
    if program is None:
        pin_set.note(where, f"{python!r} is not on PATH; give its path", "not-on-path")
        return unknown
    if not pin_set.as_expected(pin_set.path("interpreter", "of the packages", program, where)):
        return unknown
    command = [str(program), "-c", _LIST_PACKAGES]
    try:
        done = subprocess.run(command, cwd="/", capture_output=True, timeout=60, check=True)
        version, parts = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return unknown  # the Python is too old to ask
    return evolve(unknown, sha256=sha256_json(parts), version=f"Python {version}", parts=parts)
