"""Finding an environment that would test the user's own checkout in place of the room."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from harness.base.paths import shown
from harness.pins.pinning import PinnedPlan
from harness.records.corpus import Case
from harness.rooms.set_ups import Built

# How the installers of Python record an editable install.
_EDITABLE = re.compile(r"[^/]*\.(?:pth|egg-link)$|(?:^|/)_+editable_[^/]*\.py$|_editable\.py$")
_MEND = "install the project in the room, as `pip install -e .` does in a `setup`"


def use_of_the_original(pinned_plan: PinnedPlan, case: Case) -> str | None:
    beside = pinned_plan.inputs.path.parent
    stated = [*(file.source for file in case.files), case.repo and case.repo.path]
    folders = (beside / os.path.expanduser(path) for path in stated if path)
    originals = {
        spelling(folder)
        for folder in folders
        if folder.is_dir()
        for spelling in (os.path.abspath, os.path.realpath)
    }
    for what, text in _pointers(pinned_plan, case) if originals else ():
        for original in sorted(originals):
            if re.search(rf"(?<![\w./-]){re.escape(original)}(?![\w.-])", text):
                return (
                    f"the tests would not use the room's code: {what} points at the original "
                    f"checkout, {shown(Path(original))}; {_MEND}"
                )
    return None


def _pointers(pinned_plan: PinnedPlan, case: Case) -> Iterator[tuple[str, str]]:
    """Each thing that may say where code is found, and what it says."""
    lock, runtime = pinned_plan.lock, next(iter(pinned_plan.runtimes.values()))
    key = lock.start_of(case.id).environment
    variables = [lock.environments[key].env if key else {}, case.grader.env if case.grader else {}]
    for name, value in (pair for table in variables for pair in table.items()):
        if name != "PATH":
            yield f"the variable {name}", value
    if built := runtime.environments.built(key):
        yield from _of_set_up(built)
    for packages in runtime.graders.found.packages:
        for path in packages.glob("*/site-packages/*"):
            if _EDITABLE.search(path.name):
                own = path.read_text(errors="replace").replace(str(packages.parent), "")
                yield f"the editable install {path.name}", own


def _of_set_up(built: Built) -> Iterator[tuple[str, str]]:
    for part, tree in (("env", built.manifest.env), ("room", built.manifest.left)):
        for path, entry in tree.files.items():
            if _EDITABLE.search(path):
                text = b"".join(built.chunks(entry.sha256)).decode(errors="replace")
                yield f"the editable install {Path(path).name}", text
        for path, target in tree.links.items():
            if Path(target) not in built.programs_outside:
                yield (
                    f"the link {path}",
                    os.path.normpath(built.folder / part / path / ".." / target),
                )
